#include "server/device/cuda/cuda_workspace.h"

#include <cstring>
#include <vector>

#include "kernels/cuda/error.h"
#include "kernels/detail/cuda/copy.h"
#include "server/device/cuda/cuda_stream.h"

namespace bevserve {
namespace {

class CudaWorkspace final : public Workspace {
 public:
  CudaWorkspace(int gpu, bool on_host, gpu::Stream stream)
      : gpu_(gpu), on_host_(on_host), stream_(std::move(stream)) {}

  Stream& stream() override { return stream_; }
  void* runtime_stream() const override { return on_host_ ? nullptr : stream_.get(); }
  int runtime_device() const override { return on_host_ ? 0 : gpu_; }

  absl::StatusOr<std::byte*> Allocate(int64_t bytes) override {
    if (on_host_) {
      BEV_ASSIGN_OR_RETURN(pinned_.emplace_back(), gpu::MakePinned(bytes));
      return pinned_.back().get();
    }
    void* memory = nullptr;
    BEV_RETURN_IF_CUDA_ERROR(cudaMalloc(&memory, bytes), "allocating a network's buffers");
    return device_.emplace_back(static_cast<std::byte*>(memory)).get();
  }

  absl::Status CopyAsync(std::byte* to, const std::byte* from, int64_t bytes) override {
    return gpu::ToStatus(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_.get()),
                         "copying a network's tensor");
  }

  absl::Status CopyManyAsync(std::span<const ByteCopy> copies) override {
    return on_host_ ? Workspace::CopyManyAsync(copies) : gpu::CopyManyAsync(copies, stream_.get());
  }

  absl::Status ZeroAsync(std::byte* to, int64_t bytes) override {
    if (!on_host_)
      return gpu::ToStatus(cudaMemsetAsync(to, 0, bytes, stream_.get()),
                           "clearing a network's buffer");
    std::memset(to, 0, bytes);
    return absl::OkStatus();
  }

 private:
  int gpu_;
  bool on_host_;
  CudaStream stream_;
  std::vector<gpu::PinnedBuffer> pinned_;
  std::vector<gpu::Owned<std::byte*, cudaFree>> device_;
};

}  // namespace

std::unique_ptr<Workspace> MakeCudaWorkspace(int gpu, bool on_host, gpu::Stream stream) {
  return std::make_unique<CudaWorkspace>(gpu, on_host, std::move(stream));
}

}  // namespace bevserve
