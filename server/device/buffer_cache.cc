#include "server/device/buffer_cache.h"

#include <iterator>
#include <utility>
#include <vector>

#include "kernels/status_macros.h"
#include "server/core/size_class.h"

namespace bevserve {

HostBuffer BufferCache::TakeIdle(int64_t size) {
  const MutexLock lock(mutex_);
  const auto [first, end] = idle_.equal_range(size);
  if (first == end) return {nullptr, nullptr};
  idle_bytes_ -= size;
  // The one that came back last is the likeliest to be in the CPU's cache.
  return std::move(idle_.extract(std::prev(end)).mapped().buffer);
}

absl::StatusOr<HostBuffer> BufferCache::Take(int64_t bytes, int64_t most_idle_bytes) {
  const int64_t size = SizeClass(bytes);
  HostBuffer buffer = TakeIdle(size);
  if (buffer || size == 0) return buffer;
  Trim(most_idle_bytes);
  BEV_ASSIGN_OR_RETURN(buffer, backend_.AllocateHost(size));
  const MutexLock lock(mutex_);
  stats_.allocated_bytes += size;
  ++stats_.allocations;
  return buffer;
}

void BufferCache::Return(int64_t bytes, HostBuffer buffer) {
  if (!buffer) return;
  const MutexLock lock(mutex_);
  idle_.emplace(SizeClass(bytes), Idle{std::move(buffer), Clock::now()});
  idle_bytes_ += SizeClass(bytes);
}

void BufferCache::Trim(int64_t most_idle_bytes, Clock::time_point cutoff) {
  std::vector<HostBuffer> surplus;  // freed after the lock is released
  const MutexLock lock(mutex_);
  for (auto entry = idle_.end(); entry != idle_.begin() && idle_bytes_ > most_idle_bytes;) {
    if ((--entry)->second.since >= cutoff) continue;
    idle_bytes_ -= entry->first;
    stats_.allocated_bytes -= entry->first;
    surplus.push_back(std::move(entry->second.buffer));
    entry = idle_.erase(entry);
  }
}

BufferCache::Stats BufferCache::stats() const {
  const MutexLock lock(mutex_);
  return stats_;
}

}  // namespace bevserve
