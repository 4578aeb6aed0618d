#include <cstdlib>

#include "kernels/cuda/error.h"
#include "kernels/cuda/resources.h"
#include "server/backend/backend.h"
#include "server/backend/cuda_slot.h"

namespace bevserve {
namespace {

class CudaBackend final : public Backend {
 public:
  CudaBackend(std::string device, gpu::MemoryPool pool, int64_t pool_limit, gpu::Event epoch)
      : device_(std::move(device)),
        pool_(std::move(pool)),
        pool_limit_(pool_limit),
        epoch_(std::move(epoch)) {}

  std::string name() const override { return "cuda"; }
  std::string device() const override { return device_; }

  DeviceMemory memory() const override {
    return {PoolBytes(cudaMemPoolAttrUsedMemCurrent), PoolBytes(cudaMemPoolAttrReservedMemCurrent),
            pool_limit_};
  }

  absl::StatusOr<HostBuffer> AllocateHost(int64_t bytes) override {
    BEV_ASSIGN_OR_RETURN(gpu::PinnedBuffer pinned, gpu::MakePinned(bytes));
    return HostBuffer(pinned.release(),
                      [](std::byte* memory) { gpu::PinnedBuffer::deleter_type()(memory); });
  }

  absl::StatusOr<std::vector<std::unique_ptr<Slot>>> CreateLane(
      int slots, cpu::ThreadPool& /*threads*/) override {
    const auto lane = std::make_shared<CudaLane>();
    lane->pool = pool_.get();
    lane->epoch = epoch_.get();
    BEV_ASSIGN_OR_RETURN(lane->stream, gpu::MakeStream());
    std::vector<std::unique_ptr<Slot>> made(slots);
    for (auto& slot : made) {
      BEV_ASSIGN_OR_RETURN(slot, MakeCudaSlot(lane));
    }
    return made;
  }

 private:
  // 0 once the GPU has failed.
  int64_t PoolBytes(cudaMemPoolAttr attribute) const {
    uint64_t bytes = 0;
    static_cast<void>(cudaMemPoolGetAttribute(pool_.get(), attribute, &bytes));
    return static_cast<int64_t>(bytes);
  }

  std::string device_;
  gpu::MemoryPool pool_;
  int64_t pool_limit_;
  gpu::Event epoch_;
};

absl::Status FindGpu() {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaErrorNoDevice) return absl::NotFoundError("no GPU is visible");
  if (error == cudaErrorInsufficientDriver || error == cudaErrorStubLibrary) {
    return absl::NotFoundError("no NVIDIA driver of version 580 or later is installed");
  }
  return gpu::ToStatus(error, "looking for a GPU");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(const BackendOptions& options) {
  // With the default of 8 hardware queues, streams beyond the eighth wait for unrelated ones.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*overwrite=*/0);
  BEV_RETURN_IF_ERROR(FindGpu());
  cudaDeviceProp properties{};
  BEV_RETURN_IF_CUDA_ERROR(cudaGetDeviceProperties(&properties, 0), "describing the GPU");
  BEV_ASSIGN_OR_RETURN(gpu::MemoryPool pool, gpu::MakeMemoryPool(options.device_pool_bytes));
  BEV_ASSIGN_OR_RETURN(gpu::Event epoch, gpu::MakeEvent());
  BEV_RETURN_IF_CUDA_ERROR(cudaEventRecord(epoch.get()), "starting the GPU's clock");
  BEV_RETURN_IF_ERROR(gpu::Wait(epoch));
  return std::make_unique<CudaBackend>(properties.name, std::move(pool), options.device_pool_bytes,
                                       std::move(epoch));
}

}  // namespace bevserve
