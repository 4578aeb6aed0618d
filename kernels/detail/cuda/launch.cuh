#pragma once

#include <cuda_fp16.h>

#include <cstdint>

#include "kernels/views.h"

namespace bevserve::gpu {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kWholeWarp = 0xFFFFFFFFU;
// The threads in a block, for kernels that need no tuning.
inline constexpr int kBlockSize = 256;

template <typename T>
constexpr T CeilDiv(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

inline unsigned BlocksFor(int64_t threads) {
  return static_cast<unsigned>(CeilDiv<int64_t>(threads, kBlockSize));
}

__device__ inline int64_t GlobalThread() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

__device__ inline float LoadAsFloat(const void* data, DType dtype, int64_t index) {
  return dtype == DType::kFloat32 ? __ldg(static_cast<const float*>(data) + index)
                                  : __half2float(__ldg(static_cast<const __half*>(data) + index));
}

__device__ inline void StoreFloat(float value, void* data, DType dtype, int64_t index) {
  if (dtype == DType::kFloat32) {
    static_cast<float*>(data)[index] = value;
  } else {
    static_cast<__half*>(data)[index] = __float2half_rn(value);
  }
}

}  // namespace bevserve::gpu
