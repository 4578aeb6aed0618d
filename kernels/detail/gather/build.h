// Fills a gather plan from traced rays. The PyTorch operator compiles it, so it uses no Abseil.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/detail/gather/layout.h"

namespace bevserve::gpu {

// Makes no CUDA call.
int64_t BuildScratchBytes(const GatherPlan& plan);

// Enqueues on `stream`, and neither allocates nor waits. `rays`, `depths` and `scratch` are device
// memory. `points_per_camera` may be null, or pinned memory that gets each camera's kept points.
cudaError_t BuildPlanAsync(const GatherPlan& plan, const Ray* rays, const double* depths,
                           void* scratch, uint32_t* points_per_camera, cudaStream_t stream);

}  // namespace bevserve::gpu
