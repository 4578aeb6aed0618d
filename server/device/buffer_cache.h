#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

#include "absl/status/statusor.h"
#include "server/core/mutex.h"
#include "server/core/stages.h"
#include "server/device/backend.h"

namespace bevserve {

// Keeps host buffers between frames, since pinning memory takes milliseconds and freeing it waits
// for the GPU. Thread-safe.
class BufferCache {
 public:
  struct Stats {
    int64_t allocated_bytes = 0;  // in use or idle
    int64_t allocations = 0;
  };

  // `backend` must last until the last Take().
  explicit BufferCache(Backend& backend) : backend_(backend) {}

  // Returns a buffer of SizeClass(bytes), which is idle or else new. Before it allocates, it frees
  // idle buffers until they take at most `most_idle_bytes`.
  absl::StatusOr<HostBuffer> Take(int64_t bytes, int64_t most_idle_bytes);
  void Return(int64_t bytes, HostBuffer buffer);

  // Frees buffers that have been idle since before `cutoff`, the largest first, until the idle ones
  // take at most `most_idle_bytes`.
  void Trim(int64_t most_idle_bytes, Clock::time_point cutoff = Clock::time_point::max());

  Stats stats() const;

 private:
  struct Idle {
    HostBuffer buffer;
    Clock::time_point since;
  };

  HostBuffer TakeIdle(int64_t size);

  Backend& backend_;
  mutable Mutex mutex_;
  std::multimap<int64_t, Idle> idle_ ABSL_GUARDED_BY(mutex_);  // by size, and then by age
  int64_t idle_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  Stats stats_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace bevserve
