#pragma once

#include "absl/status/status.h"
#include "server/core/frame.h"
#include "server/device/stream.h"

namespace bevserve {

// Fails if a frame's kernels found something that makes its results wrong. It names the earliest
// cause, since NaN spreads to every later step.
absl::Status CheckFlags(const Frame& frame, const FrameFlags& flags);

}  // namespace bevserve
