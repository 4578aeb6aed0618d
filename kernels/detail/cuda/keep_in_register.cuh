// To save a register, the compiler often works an address out again in each iteration of a loop,
// from threadIdx and the kernel's arguments. In the pool kernels that took a third of the
// instructions. It cannot see through a shuffle, so a value that has passed through one is kept.
#pragma once

#include <cstdint>

#include "kernels/detail/cuda/launch.cuh"

namespace bevserve::gpu {

// All lanes of a warp must call each of these.
template <typename Integer>
__device__ Integer KeepInRegister(Integer value) {
  return __shfl_sync(kWholeWarp, value, static_cast<int>(threadIdx.x % kWarpSize));
}

template <typename T>
__device__ T* KeepGlobalPointer(T* pointer) {
  return static_cast<T*>(
      __cvta_global_to_generic(KeepInRegister(__cvta_generic_to_global(pointer))));
}

template <typename T>
__device__ T* KeepSharedPointer(T* pointer) {
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
  return static_cast<T*>(__cvta_shared_to_generic(KeepInRegister(address)));
}

}  // namespace bevserve::gpu
