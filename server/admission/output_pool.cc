#include "server/admission/output_pool.h"

#include "kernels/status_macros.h"
#include "server/core/size_class.h"

namespace bevserve {

OutputLease::~OutputLease() {
  if (!pool_) return;
  pool_->buffers_.Return(bytes_, std::move(buffer_));
  charge_.Release();
  pool_->on_release_();
}

absl::StatusOr<std::byte*> OutputLease::Acquire() {
  if (buffer_) return buffer_.get();  // its frame is running again
  // Every buffer in use has a reservation, so idle ones may fill what is not reserved.
  BEV_ASSIGN_OR_RETURN(buffer_,
                       pool_->buffers_.Take(bytes_, pool_->budget_ - pool_->reserved_.used()));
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

OutputPool::Stats OutputPool::stats() const {
  const BufferCache::Stats buffers = buffers_.stats();
  return {reserved_.used(), buffers.allocated_bytes, buffers.allocations};
}

}  // namespace bevserve
