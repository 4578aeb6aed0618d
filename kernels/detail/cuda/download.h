#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/cuda/error.h"

namespace bevserve::gpu {

// Copies one of a plan's arrays to the host. Waits on `stream`.
template <typename T>
absl::StatusOr<std::vector<T>> Download(const T* array, int64_t count, cudaStream_t stream) {
  std::vector<T> values(count);
  BEV_RETURN_IF_CUDA_ERROR(
      cudaMemcpyAsync(values.data(), array, count * sizeof(T), cudaMemcpyDeviceToHost, stream),
      "downloading a plan");
  BEV_RETURN_IF_CUDA_ERROR(cudaStreamSynchronize(stream), "downloading a plan");
  return values;
}

}  // namespace bevserve::gpu
