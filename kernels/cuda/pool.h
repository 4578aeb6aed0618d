#pragma once

#include <cuda_runtime_api.h>

#include "absl/status/status.h"
#include "kernels/cuda/plan.h"
#include "kernels/views.h"

namespace bevserve::gpu {

// Sums depth x feature into every cell of `grid`, empty ones included. Enqueues on `stream`;
// neither allocates nor waits, so it may be captured in a graph. The views are device memory with
// the plan's extents, features and grid aligned to 16 bytes; all arguments must outlive the work.
// Sums are fp32 in a fixed order: the same inputs give the same bytes.
// `flags` is optional, and may be pinned host memory, since it is written only when one is raised.
absl::Status PoolAsync(const Plan& plan, DepthView depth, FeatureView features, GridView grid,
                       cudaStream_t stream, PoolFlags* flags = nullptr);

}  // namespace bevserve::gpu
