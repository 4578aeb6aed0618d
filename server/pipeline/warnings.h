#pragma once

#include <cstdint>
#include <vector>

#include "kernels/views.h"
#include "server/pipeline/frame.h"

namespace bevserve {

// What the client should be told of a frame that ran.
std::vector<Warning> FindWarnings(const Frame& frame, const std::vector<int64_t>& points_per_camera,
                                  const FrameFlags& flags);

}  // namespace bevserve
