#include "server/pipeline/output_pool.h"

#include <iterator>

#include "kernels/status_macros.h"
#include "server/pipeline/size_class.h"

namespace bevserve {

OutputLease::~OutputLease() {
  if (pool_) pool_->Release(SizeClass(bytes_), std::move(buffer_), std::move(charge_));
}

absl::StatusOr<std::byte*> OutputLease::Acquire() {
  BEV_ASSIGN_OR_RETURN(buffer_, pool_->Take(SizeClass(bytes_)));
  return buffer_.get();
}

absl::Cord OutputLease::IntoCord() && {
  const std::string_view bytes(reinterpret_cast<const char*>(buffer_.get()), bytes_);
  return absl::MakeCordFromExternal(bytes, [lease = std::move(*this)] {});
}

int64_t OutputPool::Cost(std::span<const int64_t> sizes) {
  int64_t cost = 0;
  for (const int64_t size : sizes) cost += SizeClass(size);
  return cost;
}

std::vector<OutputLease> OutputPool::TryReserve(std::span<const int64_t> sizes,
                                                const Sender& sender) {
  std::optional<Budget::Charge> all = reserved_.TryCharge(sender, Cost(sizes));
  if (!all) return {};
  std::vector<OutputLease> leases;
  leases.reserve(sizes.size());
  for (const int64_t size : sizes) {
    leases.push_back(OutputLease(shared_from_this(), size, all->Split(SizeClass(size))));
  }
  return leases;
}

absl::StatusOr<HostBuffer> OutputPool::Take(int64_t size) {
  std::vector<HostBuffer> surplus;
  std::unique_lock lock(mutex_);
  // The buffer of this size that came back last is the likeliest to be in the CPU's cache.
  if (const auto [first, end] = idle_.equal_range(size); first != end) {
    return std::move(idle_.extract(std::prev(end)).mapped());
  }
  // Every buffer that is not idle has a reservation, so freeing idle ones always makes room.
  while (stats_.allocated_bytes + size > budget_) {
    auto largest = idle_.extract(std::prev(idle_.end()));
    stats_.allocated_bytes -= largest.key();
    surplus.push_back(std::move(largest.mapped()));
  }
  stats_.allocated_bytes += size;
  ++stats_.allocations;
  lock.unlock();

  surplus.clear();
  absl::StatusOr<HostBuffer> buffer = backend_.AllocateHost(size);
  if (!buffer.ok()) {
    lock.lock();
    stats_.allocated_bytes -= size;
  }
  return buffer;
}

void OutputPool::Release(int64_t size, HostBuffer buffer, Budget::Charge charge) {
  {
    const std::scoped_lock lock(mutex_);
    if (buffer) idle_.emplace(size, std::move(buffer));
  }
  charge.Release();
  on_release_();
}

OutputPool::Stats OutputPool::stats() const {
  const std::scoped_lock lock(mutex_);
  return {reserved_.used(), stats_.allocated_bytes, stats_.allocations};
}

}  // namespace bevserve
