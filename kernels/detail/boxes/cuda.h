#pragma once

#include <cuda_runtime_api.h>

#include "absl/status/status.h"
#include "kernels/detail/boxes/decoding.h"

namespace bevserve::gpu {

// Makes no CUDA call.
int64_t BoxScratchBytes(const BoxDecoding& decoding);

// As cpu::DecodeBoxes(), for maps and `boxes` in device memory. Enqueues on `stream`, and neither
// allocates nor waits. The same maps give the same bytes. `scratch` is aligned to 16 bytes, and
// `report` is cleared memory that the device can write, such as pinned memory.
absl::Status DecodeBoxesAsync(const BoxDecoding& decoding, const BoxMaps& maps, Box* boxes,
                              BoxReport* report, void* scratch, cudaStream_t stream);

}  // namespace bevserve::gpu
