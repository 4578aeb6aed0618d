// What gather and strips share: checks of alignment, and the conversion of sums to the grid's
// dtype.
#pragma once

#include <cuda_fp16.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "kernels/views.h"

namespace bevserve::gpu {

// N values, aligned for vector loads and stores.
template <typename T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
  std::array<T, N> values;
};

__device__ inline __half2 HalvesOf(uint32_t bits) { return reinterpret_cast<const __half2&>(bits); }

inline bool IsAligned(const void* data) {
  return data != nullptr && reinterpret_cast<uintptr_t>(data) % 16 == 0;
}

// Whether every sum is still finite once it is converted to Out.
template <typename Out, int N>
__device__ bool AllFiniteAs(Vector<float, N> sums) {
  bool finite = true;
#pragma unroll
  for (const float sum : sums.values)
    finite &= fabsf(sum) < (std::is_same_v<Out, __half> ? kFloat16Overflow : INFINITY);
  return finite;
}

// Converts sums to Out. If any is then not finite, it raises one of `flags`, which may be null.
template <typename Out, int N>
__device__ Vector<Out, N> Narrow(Vector<float, N> sums, PoolFlags* flags) {
  Vector<Out, N> out;
#pragma unroll
  for (int i = 0; i < N; ++i) out.values[i] = static_cast<Out>(sums.values[i]);
  if (!AllFiniteAs<Out>(sums) && flags != nullptr) {
#pragma unroll
    for (const float sum : sums.values) {
      if (!AllFiniteAs<Out, 1>({sum})) (isfinite(sum) ? flags->overflow : flags->non_finite) = 1;
    }
  }
  return out;
}

}  // namespace bevserve::gpu
