#pragma once

#include <cuda_runtime_api.h>

#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "kernels/cuda/resources.h"

namespace bevserve::gpu {

// Launches a sequence of kernels as one CUDA graph. It instantiates the graph once, and after that
// only updates the nodes' sizes and arguments. For one thread at a time, and always for the same
// kernels on one device.
class KernelChain {
 public:
  // With `programmatic`, each kernel after the first has programmatic dependent launch. On a stream
  // that is being captured, the kernels are launched one by one, and so join that graph.
  absl::Status LaunchAsync(absl::Span<const cudaKernelNodeParams> kernels, bool programmatic,
                           cudaStream_t stream);

 private:
  absl::Status Instantiate(absl::Span<const cudaKernelNodeParams> kernels, bool programmatic);

  Owned<cudaGraph_t, cudaGraphDestroy> graph_;
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> executable_;
  std::vector<cudaGraphNode_t> nodes_;
};

// Launches one kernel. With `programmatic` it has programmatic dependent launch: it may start
// before the kernel ahead of it has ended, and must call cudaGridDependencySynchronize().
absl::Status LaunchAsync(const cudaKernelNodeParams& kernel, bool programmatic,
                         cudaStream_t stream);

}  // namespace bevserve::gpu
