#pragma once

#include <cuda_runtime_api.h>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "kernels/detail/byte_copy.h"

namespace bevserve::gpu {

// Makes copies within device memory, which must not overlap, in one launch for each 32. Enqueues on
// `stream`, and neither allocates nor waits. `copies` itself need not outlive the call.
absl::Status CopyManyAsync(absl::Span<const ByteCopy> copies, cudaStream_t stream);

inline constexpr size_t kMostBytesWritten = 2048;

// Writes up to kMostBytesWritten from the host to device memory, as a kernel's argument. So they
// need not be pinned, nor outlive the call. Enqueues on `stream`, and neither allocates nor waits.
absl::Status WriteAsync(std::byte* to, absl::Span<const std::byte> bytes, cudaStream_t stream);

}  // namespace bevserve::gpu
