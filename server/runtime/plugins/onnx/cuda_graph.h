// Records a session's run as a CUDA graph. ONNX Runtime can do that itself, but again on each
// thread that runs the session, and in a mode that makes every other thread's allocations fail
// meanwhile.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>
#include <type_traits>

namespace bevserve::runtime {

using CudaGraph = std::shared_ptr<std::remove_pointer_t<cudaGraphExec_t>>;

// Runs `work` until it has its memory, and records it. Null if any of it is done on the host. The
// graph uses the session's own memory, so the session must not run again while the graph lasts.
CudaGraph Record(const std::function<void()>& work, cudaStream_t stream);

void Replay(const CudaGraph& graph, cudaStream_t stream);

}  // namespace bevserve::runtime
