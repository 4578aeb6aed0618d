// What the strip kernels need to know of a device, found once rather than for each frame.
#pragma once

#include "absl/status/statusor.h"

namespace bevserve::gpu {

struct StripDevice {
  // The compute capability that the kernels' code was compiled for, which may be older than the
  // device's own. 90 means 9.0.
  int compiled_for = 0;
  int multiprocessors = 0;

  bool has_mma() const { return compiled_for >= 80; }
  bool has_dependent_launch() const { return compiled_for >= 90; }
};

// Describes the current device, and raises the pool kernels' limit on dynamic shared memory there.
absl::StatusOr<StripDevice> SetUpStripDevice();

// Calls SetUpStripDevice() until it has succeeded once for the current device, and from then on
// returns that result. Any thread may call it.
absl::StatusOr<StripDevice> CurrentStripDevice();

}  // namespace bevserve::gpu
