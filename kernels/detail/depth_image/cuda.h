#pragma once

#include <cuda_runtime_api.h>

#include "absl/status/status.h"
#include "kernels/detail/depth_image/job.h"

namespace bevserve::gpu {

// Makes no CUDA call.
int64_t DepthScratchBytes(const DepthImageJob& job);

// As cpu::DrawDepth(), in device memory. Enqueues on `stream`, and neither allocates nor waits. The
// same points give the same bytes. `scratch` is aligned to 16 bytes.
absl::Status DrawDepthAsync(const DepthImageJob& job, PointCloud cloud, void* images, void* scratch,
                            cudaStream_t stream);

}  // namespace bevserve::gpu
