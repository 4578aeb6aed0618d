#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "server/core/mutex.h"
#include "server/core/stages.h"
#include "server/steps/resources.h"

namespace bevserve {

// Times how long a slot has had an unanswered frame, whether or not that frame is still in the
// slot. Thread-safe.
class BusyTimer {
 public:
  void AddFrames(int change);
  bool busy() const;
  double busy_seconds() const;

 private:
  mutable Mutex mutex_;
  int frames_ ABSL_GUARDED_BY(mutex_) = 0;
  Clock::time_point since_ ABSL_GUARDED_BY(mutex_);
  double seconds_ ABSL_GUARDED_BY(mutex_) = 0;
};

struct Lane;

// One half of a lane's double buffer: the means for one thread to load a frame,
// while the lane computes the other slot's.
struct Slot {
  Lane* lane = nullptr;
  std::unique_ptr<Stream> copies;  // for decoding, uploads and downloads
  SlotResources resources;
  std::unique_ptr<Event> loaded;
  BusyTimer timer;
};

// A stream that computes, and the slots that take turns on it.
struct Lane {
  static absl::StatusOr<std::unique_ptr<Lane>> Create(const DeviceResources& device, int slots,
                                                      cpu::ThreadPool& threads);

  std::unique_ptr<Stream> compute;
  Mutex enqueuing;  // keeps one frame's kernels together on `compute`
  std::vector<std::unique_ptr<Slot>> slots;
};

}  // namespace bevserve
