#include "kernels/detail/cuda/device_code.h"

#include <string>

#include "kernels/cuda/error.h"

namespace bevserve::gpu {
namespace {

__global__ void Probe() {}

std::string BuiltFor() {
  std::string list;
#ifdef __CUDA_ARCH_LIST__  // nvcc's
  for (const int arch : {__CUDA_ARCH_LIST__}) {
    absl::StrAppend(&list, list.empty() ? "" : ", ", arch / 100, ".", arch / 10 % 10);
  }
#endif
  return list;
}

}  // namespace

absl::Status CheckDeviceCode() {
  cudaFuncAttributes attributes{};
  const cudaError_t error = cudaFuncGetAttributes(&attributes, Probe);
  absl::Status status = ToStatus(error, "loading a kernel");
  if (error != cudaErrorNoKernelImageForDevice && error != cudaErrorInvalidDeviceFunction &&
      error != cudaErrorJitCompilationDisabled && error != cudaErrorUnsupportedPtxVersion) {
    return status;
  }
  int device = 0;
  cudaDeviceProp gpu{};
  BEV_RETURN_IF_CUDA_ERROR(cudaGetDevice(&device), "finding the device");
  BEV_RETURN_IF_CUDA_ERROR(cudaGetDeviceProperties(&gpu, device), "describing the GPU");
  return absl::FailedPreconditionError(
      absl::StrCat("this build has code for compute capability ", BuiltFor(),
                   ", and none that runs on ", gpu.name, ", which is ", gpu.major, ".", gpu.minor,
                   "; build with -DCMAKE_CUDA_ARCHITECTURES=", gpu.major, gpu.minor, " (",
                   status.message(), ")"));
}

}  // namespace bevserve::gpu
