#include <cstdlib>

#include "kernels/cuda/error.h"
#include "kernels/detail/cuda/device_code.h"
#include "server/core/failure.h"
#include "server/device/backend.h"
#include "server/device/cuda/cuda_stream.h"
#include "server/device/cuda/cuda_workspace.h"
#include "server/device/cuda/exported_memory.h"
#include "server/device/cuda/full_pool.h"

namespace bevserve {
namespace {

class CudaBackend final : public Backend {
 public:
  CudaBackend(int gpu, std::string device, gpu::MemoryPool pool, const BackendOptions& options)
      : gpu_(gpu), device_(std::move(device)), pool_(std::move(pool)), options_(options) {}

  std::string name() const override { return "cuda"; }
  std::string device() const override { return device_; }

  absl::Status BindThread() const override {
    return gpu::ToStatus(cudaSetDevice(gpu_), "choosing the GPU");
  }

  DeviceMemory memory() const override {
    return {PoolBytes(cudaMemPoolAttrUsedMemCurrent), PoolBytes(cudaMemPoolAttrReservedMemCurrent),
            options_.device_pool_bytes + options_.sequence_bytes, options_.sequence_bytes};
  }

  cudaMemPool_t cuda_pool() const override { return pool_.get(); }

  absl::StatusOr<DeviceBlock> AllocateAsync(int64_t bytes, Stream& stream) override {
    BEV_ASSIGN_OR_RETURN(gpu::DeviceBuffer buffer,
                         ExplainFullPool(gpu::DeviceBuffer::AllocateAsync(
                             bytes, {stream.cuda_stream(), pool_.get()})));
    const auto owner = std::make_shared<gpu::DeviceBuffer>(std::move(buffer));
    return DeviceBlock(owner, owner->data());
  }

  absl::StatusOr<HostBuffer> AllocateHost(int64_t bytes) override {
    BEV_ASSIGN_OR_RETURN(gpu::PinnedBuffer pinned, gpu::MakePinned(bytes));
    return HostBuffer(pinned.release(),
                      [](std::byte* memory) { gpu::PinnedBuffer::deleter_type()(memory); });
  }

  absl::StatusOr<HostBuffer> Pin(std::span<std::byte> memory) override {
    BEV_RETURN_IF_ERROR(BindThread());
    BEV_RETURN_IF_CUDA_ERROR(
        cudaHostRegister(memory.data(), memory.size(), cudaHostRegisterPortable),
        "pinning shared memory");
    return HostBuffer(memory.data(),
                      [](std::byte* pinned) { gpu::Destroyer<cudaHostUnregister>()(pinned); });
  }

  absl::StatusOr<ExportedMemory> AllocateForExport(int64_t bytes) override {
    BEV_RETURN_IF_ERROR(BindThread());
    return AllocateExportedMemory(gpu_, bytes);
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream(cpu::ThreadPool& /*threads*/) override {
    BEV_ASSIGN_OR_RETURN(gpu::Stream stream, gpu::MakeHighPriorityStream());
    return std::make_unique<CudaStream>(std::move(stream));
  }

  absl::StatusOr<std::unique_ptr<Event>> CreateEvent() override {
    BEV_ASSIGN_OR_RETURN(gpu::Event event, gpu::MakeEvent());
    return std::make_unique<CudaEvent>(std::move(event));
  }

  absl::StatusOr<std::unique_ptr<Workspace>> CreateWorkspace(bool on_host,
                                                             Priority priority) override {
    BEV_ASSIGN_OR_RETURN(gpu::Stream stream, priority == Priority::kHigh
                                                 ? gpu::MakeHighPriorityStream()
                                                 : gpu::MakeStream());
    return MakeCudaWorkspace(gpu_, on_host, std::move(stream));
  }

 private:
  // 0 once the GPU has failed.
  int64_t PoolBytes(cudaMemPoolAttr attribute) const {
    uint64_t bytes = 0;
    static_cast<void>(cudaMemPoolGetAttribute(pool_.get(), attribute, &bytes));
    return static_cast<int64_t>(bytes);
  }

  int gpu_;
  std::string device_;
  gpu::MemoryPool pool_;
  BackendOptions options_;
};

}  // namespace

absl::StatusOr<int> CountGpus() {
  // With the default of 8 hardware queues, streams beyond the eighth wait for unrelated ones.
  // Under MPS all clients share the queues, so the choice is left to whoever runs it.
  if (std::getenv("CUDA_MPS_PIPE_DIRECTORY") == nullptr)
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*overwrite=*/0);
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaErrorNoDevice) return Fail(Failure::kNoGpu, "no GPU is visible");
  if (error == cudaErrorInsufficientDriver || error == cudaErrorStubLibrary) {
    return Fail(Failure::kNoGpu, "no NVIDIA driver of version 580 or later is installed");
  }
  BEV_RETURN_IF_CUDA_ERROR(error, "looking for a GPU");
  return count;
}

absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(const BackendOptions& options, int gpu) {
  BEV_ASSIGN_OR_RETURN(const int count, CountGpus());
  if (gpu >= count) return Invalid("there is no GPU ", gpu, " among the ", count, " visible");
  BEV_RETURN_IF_CUDA_ERROR(cudaSetDevice(gpu), "choosing the GPU");
  BEV_RETURN_IF_ERROR(gpu::CheckDeviceCode());
  cudaDeviceProp properties{};
  BEV_RETURN_IF_CUDA_ERROR(cudaGetDeviceProperties(&properties, gpu), "describing the GPU");
  if (properties.memoryPoolsSupported == 0) {
    return absl::FailedPreconditionError(absl::StrCat(
        properties.name,
        " has no stream-ordered memory pools; on a vGPU, enable unified memory in its profile"));
  }
  BEV_ASSIGN_OR_RETURN(gpu::MemoryPool pool,
                       gpu::MakeMemoryPool(options.device_pool_bytes + options.sequence_bytes));
  return std::make_unique<CudaBackend>(gpu, properties.name, std::move(pool), options);
}

}  // namespace bevserve
