#include "kernels/cuda/error.h"
#include "kernels/detail/class_map/cuda.h"
#include "kernels/detail/cuda/launch.cuh"

namespace bevserve::gpu {
namespace {

__global__ void ReduceScores(ScoreReduction reduction, const void* scores, uint8_t* result) {
  const auto load = [&](int64_t index) { return LoadAsFloat(scores, reduction.dtype, index); };
  if (const int64_t i = GlobalThread(); i < reduction.result_bytes())
    result[i] = ReduceAt(reduction, i, load);
}

}  // namespace

absl::Status ReduceScoresAsync(const ScoreReduction& reduction, const void* scores, uint8_t* result,
                               cudaStream_t stream) {
  ReduceScores<<<BlocksFor(reduction.result_bytes()), kBlockSize, 0, stream>>>(reduction, scores,
                                                                               result);
  return CheckLaunch("ReduceScores");
}

}  // namespace bevserve::gpu
