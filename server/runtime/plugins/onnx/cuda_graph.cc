#include "server/runtime/plugins/onnx/cuda_graph.h"

#include <algorithm>
#include <future>
#include <stdexcept>
#include <vector>

namespace bevserve::runtime {
namespace {

// The first chooses kernels, the second plans the memory, and the third finds it all ready.
constexpr int kWarmingRuns = 3;

void Check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

bool IsOnDevice(const void* pointer) {
  cudaPointerAttributes attributes{};
  Check(cudaPointerGetAttributes(&attributes, pointer));
  return attributes.type == cudaMemoryTypeDevice;
}

// A replay would not redo whatever filled a host buffer.
bool StaysOnDevice(cudaGraphNode_t node) {
  cudaGraphNodeType type{};
  Check(cudaGraphNodeGetType(node, &type));
  if (type != cudaGraphNodeTypeMemcpy) return type != cudaGraphNodeTypeHost;
  cudaMemcpy3DParms copy{};
  Check(cudaGraphMemcpyNodeGetParams(node, &copy));
  return IsOnDevice(copy.srcPtr.ptr) && IsOnDevice(copy.dstPtr.ptr);
}

CudaGraph RecordHere(const std::function<void()>& work, cudaStream_t stream) {
  for (int run = 0; run < kWarmingRuns; ++run) work();
  Check(cudaStreamSynchronize(stream));
  Check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  bool recorded = true;
  try {
    work();
  } catch (const std::exception&) {  // it has just run, so this is only the capture's refusal
    recorded = false;
  }
  cudaGraph_t graph = nullptr;
  recorded &= cudaStreamEndCapture(stream, &graph) == cudaSuccess;
  const std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> owner(graph, cudaGraphDestroy);
  if (!recorded) return nullptr;

  size_t count = 0;
  Check(cudaGraphGetNodes(graph, nullptr, &count));
  std::vector<cudaGraphNode_t> nodes(count);
  if (count > 0) Check(cudaGraphGetNodes(graph, nodes.data(), &count));
  if (!std::ranges::all_of(nodes, StaysOnDevice)) return nullptr;
  cudaGraphExec_t executable = nullptr;
  Check(cudaGraphInstantiate(&executable, graph));
  return {executable, cudaGraphExecDestroy};
}

}  // namespace

CudaGraph Record(const std::function<void()>& work, cudaStream_t stream) {
  int device = 0;
  Check(cudaGetDevice(&device));
  // A failed capture leaves an error on its thread, which ONNX Runtime's next launch would report.
  return std::async(std::launch::async,
                    [&] {
                      Check(cudaSetDevice(device));
                      return RecordHere(work, stream);
                    })
      .get();
}

void Replay(const CudaGraph& graph, cudaStream_t stream) {
  Check(cudaGraphLaunch(graph.get(), stream));
}

}  // namespace bevserve::runtime
