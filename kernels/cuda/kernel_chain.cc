#include "kernels/cuda/kernel_chain.h"

#include "kernels/cuda/error.h"

namespace bevserve::gpu {

absl::Status LaunchAsync(const cudaKernelNodeParams& kernel, bool early, cudaStream_t stream) {
  cudaLaunchAttribute attribute{cudaLaunchAttributeProgrammaticStreamSerialization};
  attribute.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t launch{kernel.gridDim, kernel.blockDim, kernel.sharedMemBytes,
                                  stream,         &attribute,      early ? 1U : 0U};
  return ToStatus(cudaLaunchKernelExC(&launch, kernel.func, kernel.kernelParams),
                  "launching a kernel");
}

absl::Status KernelChain::Record(absl::Span<const cudaKernelNodeParams> kernels, bool overlap) {
  cudaGraph_t graph = nullptr;
  BEV_RETURN_IF_CUDA_ERROR(cudaGraphCreate(&graph, 0), "making a graph");
  graph_.reset(graph);
  nodes_.assign(kernels.size(), nullptr);
  cudaGraphEdgeData early{};
  early.from_port = cudaGraphKernelNodePortProgrammatic;
  early.type = cudaGraphDependencyTypeProgrammatic;
  for (size_t i = 0; i < kernels.size(); ++i) {
    BEV_RETURN_IF_CUDA_ERROR(cudaGraphAddKernelNode(&nodes_[i], graph, nullptr, 0, &kernels[i]),
                             "adding a kernel to a graph");
    if (i == 0) continue;
    BEV_RETURN_IF_CUDA_ERROR(
        cudaGraphAddDependencies(graph, &nodes_[i - 1], &nodes_[i], overlap ? &early : nullptr, 1),
        "ordering a graph");
  }
  cudaGraphExec_t replay = nullptr;
  BEV_RETURN_IF_CUDA_ERROR(cudaGraphInstantiate(&replay, graph), "instantiating a graph");
  replay_.reset(replay);
  return absl::OkStatus();
}

absl::Status KernelChain::LaunchAsync(absl::Span<const cudaKernelNodeParams> kernels, bool overlap,
                                      cudaStream_t stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  BEV_RETURN_IF_CUDA_ERROR(cudaStreamIsCapturing(stream, &capture), "describing a stream");
  if (capture != cudaStreamCaptureStatusNone) {
    for (size_t i = 0; i < kernels.size(); ++i)
      BEV_RETURN_IF_ERROR(gpu::LaunchAsync(kernels[i], overlap && i > 0, stream));
    return absl::OkStatus();
  }
  if (!replay_) BEV_RETURN_IF_ERROR(Record(kernels, overlap));
  for (size_t i = 0; i < kernels.size(); ++i) {
    BEV_RETURN_IF_CUDA_ERROR(
        cudaGraphExecKernelNodeSetParams(replay_.get(), nodes_[i], &kernels[i]),
        "updating a graph");
  }
  return ToStatus(cudaGraphLaunch(replay_.get(), stream), "launching a graph");
}

}  // namespace bevserve::gpu
