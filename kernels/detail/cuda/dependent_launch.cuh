// Programmatic dependent launch (PDL): a kernel starts while the one before it in its stream still
// runs, which hides most of a launch's latency. It needs compute capability 9.0. In code for older
// GPUs the device functions here do nothing, and the kernels must be launched without it.
#pragma once

#include <cuda_runtime.h>

namespace bevserve::gpu {

// Waits until the kernel before has ended and its writes are visible. A kernel launched with PDL
// must call this before it touches memory that the kernel before uses.
__device__ inline void GridDependencySynchronize() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

// Lets the next kernel start, once every block of this one has called it or ended.
__device__ inline void TriggerDependentLaunch() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

}  // namespace bevserve::gpu
