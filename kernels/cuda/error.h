#pragma once

#include <cuda_runtime_api.h>

#include "absl/status/status.h"
#include "kernels/status_macros.h"

namespace bevserve::gpu {

// Out of memory is RESOURCE_EXHAUSTED and any other failure INTERNAL; `doing` names the step.
// Clears the thread's last error, so that a later launch is not blamed for this one.
absl::Status ToStatus(cudaError_t error, const char* doing);

// Call after each launch.
inline absl::Status CheckLaunch(const char* kernel) { return ToStatus(cudaGetLastError(), kernel); }

}  // namespace bevserve::gpu

#define BEV_RETURN_IF_CUDA_ERROR(call, doing) \
  BEV_RETURN_IF_ERROR(::bevserve::gpu::ToStatus((call), (doing)))
