#pragma once

#include "absl/status/status.h"
#include "server/exec/lane.h"

namespace bevserve {

// Runs small frames with known answers through each of a lane's slots, as tensors and as an image,
// and fails if any value is wrong. This also loads the kernels before the first real frame, and
// with `with_jpeg` each slot's hardware decoder, which is slow to start and takes memory.
absl::Status SelfTest(const DeviceResources& device, cpu::ThreadPool& threads, Lane& lane,
                      bool with_jpeg);

}  // namespace bevserve
