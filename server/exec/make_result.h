#pragma once

#include "absl/status/statusor.h"
#include "server/core/result.h"
#include "server/exec/running_frame.h"

namespace bevserve {

// For a frame whose work has all run, and whose checks have passed. Lets its steps report and
// commit, and takes its output lease. `epoch` is the zero of the result's timeline.
absl::StatusOr<FrameResult> MakeResult(RunningFrame& running, const Backend& backend,
                                       const Event& epoch);

}  // namespace bevserve
