#include <ATen/cuda/CUDAGraph.h>
#include <c10/core/Event.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include <map>
#include <tuple>

#include "server/runtime/plugins/torch/cuda/kernels.h"
#include "server/runtime/plugins/torch/executor.h"

namespace bevserve::runtime {
namespace {

c10::cuda::CUDAStream ServersStream(const BevOpenOptions& options) {
  return c10::cuda::getStreamFromExternal(static_cast<cudaStream_t>(options.stream),
                                          static_cast<c10::DeviceIndex>(options.device));
}

class CudaExecutor final : public Executor {
 public:
  explicit CudaExecutor(const BevOpenOptions& options)
      : stream_(ServersStream(options)), use_graphs_(options.cuda_graphs != 0) {}

  at::Device device() const override { return stream_.device(); }
  void* stream() const override { return stream_.stream(); }
  std::unique_ptr<Kernels> MakeKernels() const override { return MakeCudaKernels(); }

  void Once(const std::function<void()>& work) override {
    const c10::cuda::CUDAStreamGuard guard(stream_);
    work();
  }

  void Repeatedly(int64_t batch, const std::function<void()>& work) override {
    const c10::cuda::CUDAStreamGuard guard(stream_);
    if (!use_graphs_) return work();
    std::unique_ptr<at::cuda::CUDAGraph>& graph = graphs_[batch];
    if (!graph) graph = Capture(work);
    graph->replay();
  }

 private:
  std::unique_ptr<at::cuda::CUDAGraph> Capture(const std::function<void()>& work) const {
    work();  // libraries choose their kernels and make their handles here, outside the capture
    stream_.synchronize();
    c10::cuda::CUDACachingAllocator::emptyCache();
    auto graph = std::make_unique<at::cuda::CUDAGraph>();
    try {
      graph->capture_begin(pool_, cudaStreamCaptureModeThreadLocal);
      work();
      graph->capture_end();
    } catch (const std::exception& error) {
      std::ignore = graph.release();  // its destructor cannot end a failed capture
      throw std::runtime_error(
          std::string(error.what()) +
          "\nIt cannot be recorded as a CUDA graph; give it `cuda_graphs: false`.");
    }
    return graph;
  }

  c10::cuda::CUDAStream stream_;
  bool use_graphs_;
  // The graphs can share memory, since they run one at a time and keep nothing in it between runs.
  c10::cuda::MempoolId_t pool_ = at::cuda::graph_pool_handle();
  std::map<int64_t, std::unique_ptr<at::cuda::CUDAGraph>> graphs_;
};

// For a network with custom operators. Many launch their kernels on the default stream, whichever
// is current, as torchvision 0.26's deformable convolution does. On another stream those would race
// with the rest of the network, and a CUDA graph would leave them out.
class DefaultStreamExecutor final : public Executor {
 public:
  explicit DefaultStreamExecutor(const BevOpenOptions& options)
      : servers_(ServersStream(options)),
        default_(c10::cuda::getDefaultCUDAStream(servers_.device_index())) {}

  at::Device device() const override { return default_.device(); }
  void* stream() const override { return default_.stream(); }
  std::unique_ptr<Kernels> MakeKernels() const override { return MakeCudaKernels(); }

  void Once(const std::function<void()>& work) override {
    const c10::cuda::CUDAStreamGuard guard(default_);
    OrderAfter(servers_, default_);
    try {
      work();
    } catch (...) {
      OrderAfter(default_, servers_);  // what it had enqueued may still use the server's buffers
      throw;
    }
    OrderAfter(default_, servers_);
  }

  void Repeatedly(int64_t /*batch*/, const std::function<void()>& work) override { Once(work); }

 private:
  void OrderAfter(const c10::cuda::CUDAStream& earlier, const c10::cuda::CUDAStream& later) {
    event_.record(earlier);
    event_.block(later);
  }

  c10::cuda::CUDAStream servers_;
  c10::cuda::CUDAStream default_;
  c10::Event event_{at::kCUDA};
};

}  // namespace

std::unique_ptr<Executor> MakeCudaExecutor(const BevOpenOptions& options) {
  if (*options.libraries != nullptr) return std::make_unique<DefaultStreamExecutor>(options);
  return std::make_unique<CudaExecutor>(options);
}

void ReleaseCachedGpuMemory() try {
  c10::cuda::CUDACachingAllocator::emptyCache();
} catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): the frames report a failed GPU
}

}  // namespace bevserve::runtime
