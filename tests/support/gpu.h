#pragma once

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include "kernels/cuda/error.h"
#include "tests/support/status.h"

namespace bevserve {

inline bool HasGpu() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess && count > 0;
}

inline void MustCuda(cudaError_t error) { Must(gpu::ToStatus(error, "a test's CUDA call")); }

}  // namespace bevserve

// scripts/test-gpu counts a skip as a failure.
#define SKIP_WITHOUT_GPU() \
  if (!::bevserve::HasGpu()) GTEST_SKIP() << "needs a GPU"

// Runs the tests of a suite whose parameter is a string as .../cpu and .../cuda.
#define INSTANTIATE_FOR_CPU_AND_CUDA(suite)                         \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values("cpu", "cuda"), \
                           [](const auto& test) { return test.param; })
