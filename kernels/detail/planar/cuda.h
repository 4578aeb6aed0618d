// Steps that bring an encoder's [N,planes,pixels] outputs into the form that pooling takes. Each
// enqueues on `stream`, takes device memory, and neither allocates nor waits.
#pragma once

#include <cuda_runtime_api.h>

#include "absl/status/status.h"
#include "kernels/views.h"

namespace bevserve::gpu {

// Softmax over the planes, written as fp32 in the same order. Finite for any finite logits.
absl::Status SoftmaxAsync(const void* logits, DType dtype, PlanarShape shape, float* out,
                          cudaStream_t stream);

// Copies `source` into a dense array of this layout, keeping the dtype.
absl::Status ExtractAsync(StridedView source, PlanarShape shape, Layout layout, void* out,
                          cudaStream_t stream);

// Sets `flag` to 1 if any value is NaN or infinite, and otherwise leaves it.
absl::Status FlagNonFiniteAsync(const void* data, DType dtype, int64_t count, int32_t* flag,
                                cudaStream_t stream);

}  // namespace bevserve::gpu
