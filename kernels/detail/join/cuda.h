#pragma once

#include <cuda_runtime_api.h>

#include "absl/status/status.h"
#include "kernels/detail/join/job.h"

namespace bevserve::gpu {

// As cpu::JoinGrids(), with the same bytes, for grids in device memory. Enqueues one launch on
// `stream`, and neither allocates nor waits. The device must be able to write `flags`.
absl::Status JoinGridsAsync(const JoinJob& job, PoolFlags* flags, cudaStream_t stream);

}  // namespace bevserve::gpu
