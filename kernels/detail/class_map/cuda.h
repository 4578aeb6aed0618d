#pragma once

#include <cuda_runtime_api.h>

#include "absl/status/status.h"
#include "kernels/detail/class_map/reduction.h"

namespace bevserve::gpu {

// As cpu::ReduceScores(), in device memory. Enqueues on `stream`, and neither allocates nor waits.
absl::Status ReduceScoresAsync(const ScoreReduction& reduction, const void* scores, uint8_t* result,
                               cudaStream_t stream);

}  // namespace bevserve::gpu
