#include "kernels/detail/cuda/kernel_chain.h"

#include "kernels/cuda/error.h"

namespace bevserve::gpu {

absl::Status LaunchAsync(const cudaKernelNodeParams& kernel, bool programmatic,
                         cudaStream_t stream) {
  cudaLaunchAttribute attribute{cudaLaunchAttributeProgrammaticStreamSerialization};
  attribute.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t launch{kernel.gridDim, kernel.blockDim, kernel.sharedMemBytes,
                                  stream,         &attribute,      programmatic ? 1U : 0U};
  return ToStatus(cudaLaunchKernelExC(&launch, kernel.func, kernel.kernelParams),
                  "launching a kernel");
}

absl::Status KernelChain::Instantiate(absl::Span<const cudaKernelNodeParams> kernels,
                                      bool programmatic) {
  cudaGraph_t graph = nullptr;
  BEV_RETURN_IF_CUDA_ERROR(cudaGraphCreate(&graph, 0), "making a graph");
  graph_.reset(graph);
  nodes_.assign(kernels.size(), nullptr);
  cudaGraphEdgeData edge{};
  edge.from_port = cudaGraphKernelNodePortProgrammatic;
  edge.type = cudaGraphDependencyTypeProgrammatic;
  for (size_t i = 0; i < kernels.size(); ++i) {
    BEV_RETURN_IF_CUDA_ERROR(cudaGraphAddKernelNode(&nodes_[i], graph, nullptr, 0, &kernels[i]),
                             "adding a kernel to a graph");
    if (i == 0) continue;
    BEV_RETURN_IF_CUDA_ERROR(cudaGraphAddDependencies(graph, &nodes_[i - 1], &nodes_[i],
                                                      programmatic ? &edge : nullptr, 1),
                             "ordering a graph");
  }
  cudaGraphExec_t executable = nullptr;
  BEV_RETURN_IF_CUDA_ERROR(cudaGraphInstantiate(&executable, graph), "instantiating a graph");
  executable_.reset(executable);
  return absl::OkStatus();
}

absl::Status KernelChain::LaunchAsync(absl::Span<const cudaKernelNodeParams> kernels,
                                      bool programmatic, cudaStream_t stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  BEV_RETURN_IF_CUDA_ERROR(cudaStreamIsCapturing(stream, &capture), "describing a stream");
  if (capture != cudaStreamCaptureStatusNone) {
    for (size_t i = 0; i < kernels.size(); ++i)
      BEV_RETURN_IF_ERROR(gpu::LaunchAsync(kernels[i], programmatic && i > 0, stream));
    return absl::OkStatus();
  }
  if (!executable_) BEV_RETURN_IF_ERROR(Instantiate(kernels, programmatic));
  for (size_t i = 0; i < kernels.size(); ++i) {
    BEV_RETURN_IF_CUDA_ERROR(
        cudaGraphExecKernelNodeSetParams(executable_.get(), nodes_[i], &kernels[i]),
        "updating a graph");
  }
  return ToStatus(cudaGraphLaunch(executable_.get(), stream), "launching a graph");
}

}  // namespace bevserve::gpu
