// The operators' kernels on a GPU. Each enqueues on `stream`, and neither allocates nor waits.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/detail/gather/layout.h"
#include "kernels/torch/csrc/jobs.h"

namespace bevserve::training {

// A camera that TraceJob::ProjectionOf() refuses prints why and traps, much as a bad index does
// in PyTorch's own operators.
cudaError_t TraceAsync(const TraceJob& job, cudaStream_t stream);

// The server's gather kernel.
cudaError_t PoolAsync(const PoolJob& job, const gpu::GatherPlan& plan, GridView grid,
                      cudaStream_t stream);

cudaError_t BackwardAsync(const PoolJob& job, const Gradients& gradients, cudaStream_t stream);

}  // namespace bevserve::training
