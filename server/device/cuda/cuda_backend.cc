#include <cstdlib>

#include "kernels/cuda/boxes/boxes.h"
#include "kernels/cuda/depth_image.h"
#include "kernels/cuda/device_code.h"
#include "kernels/cuda/error.h"
#include "kernels/cuda/image.h"
#include "kernels/cuda/packing/packing.h"
#include "server/core/failure.h"
#include "server/device/backend.h"
#include "server/device/cuda/cuda_stream.h"
#include "server/device/cuda/cuda_workspace.h"
#include "server/device/cuda/exported_memory.h"
#include "server/device/cuda/hardware_jpeg.h"

namespace bevserve {
namespace {

// Says which flag to raise if the pool was full.
template <typename T>
absl::StatusOr<T> FromPool(absl::StatusOr<T> made) {
  if (!absl::IsResourceExhausted(made.status())) return made;
  return absl::ResourceExhaustedError(
      absl::StrCat(made.status().message(), "; the pool's cap is --device-pool-mib"));
}

class CudaPlanner final : public Planner {
 public:
  CudaPlanner(cudaMemPool_t pool, gpu::PlanBuilder gather, gpu::StripPlanner strips)
      : pool_(pool), gather_(std::move(gather)), strips_(std::move(strips)) {}

  absl::StatusOr<std::shared_ptr<BackendPlan>> BuildAsync(const Projection& projection,
                                                          PoolKernel kernel,
                                                          Stream& stream) override {
    const gpu::StreamContext context{CudaStream::HandleOf(stream), pool_};
    if (kernel == PoolKernel::kGather) {
      BEV_ASSIGN_OR_RETURN(gpu::Plan plan, FromPool(gather_.BuildAsync(projection, context)));
      return std::make_shared<CudaPlan>(std::move(plan));
    }
    BEV_ASSIGN_OR_RETURN(gpu::StripPlan plan,
                         FromPool(gpu::StripPlan::AllocateAsync(projection, context)));
    strips_.Stage(projection);
    BEV_RETURN_IF_ERROR(strips_.BuildAsync(plan, context.stream));
    return std::make_shared<CudaPlan>(std::move(plan));
  }

  void Finish(BackendPlan& plan) override {
    const bool gather = std::holds_alternative<gpu::Plan>(static_cast<CudaPlan&>(plan).plan);
    plan.points_per_camera = gather ? gather_.points_per_camera() : strips_.points_per_camera();
  }

 private:
  cudaMemPool_t pool_;
  gpu::PlanBuilder gather_;
  gpu::StripPlanner strips_;
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(int gpu, std::string device, gpu::MemoryPool pool, const BackendOptions& options,
              absl::StatusOr<JpegEngine> jpeg)
      : gpu_(gpu),
        device_(std::move(device)),
        pool_(std::move(pool)),
        pool_bytes_(options.device_pool_bytes),
        history_bytes_(options.history_bytes),
        strips_(options.strips && gpu::DeviceRunsStrips()),
        jpeg_(std::move(jpeg)) {}

  std::string name() const override { return "cuda"; }
  std::string device() const override { return device_; }

  absl::Status BindThread() const override {
    return gpu::ToStatus(cudaSetDevice(gpu_), "choosing the GPU");
  }

  DeviceMemory memory() const override {
    return {PoolBytes(cudaMemPoolAttrUsedMemCurrent), PoolBytes(cudaMemPoolAttrReservedMemCurrent),
            pool_bytes_ + history_bytes_, history_bytes_};
  }

  absl::Status HasJpegEngines() const override { return jpeg_.status(); }

  KernelMemory ResizeMemory(std::span<const SourceImage> images, ImageSize input) const override {
    return {.scratch = gpu::ResizeScratchBytes(images, input)};
  }

  PoolKernel ChoosePoolKernel(const Projection& projection, const EncodedView& inputs,
                              PlanUse use) const override {
    const bool quicker = use == PlanUse::kOnce ? gpu::StripsTakeShape(projection, inputs.channels)
                                               : gpu::StripsPoolFaster(projection, inputs);
    return strips_ && quicker ? PoolKernel::kStrips : PoolKernel::kGather;
  }

  int64_t PlanBytes(const Projection& projection, PoolKernel kernel) const override {
    return kernel == PoolKernel::kStrips ? gpu::StripPlanBytes(projection)
                                         : gpu::Plan::TypicalBytes(projection);
  }

  KernelMemory PoolMemory(const Projection& projection, PoolKernel kernel,
                          const EncodedView& inputs) const override {
    if (kernel == PoolKernel::kGather) return {};
    return {.scratch = gpu::ScratchBytes(projection, inputs)};
  }

  KernelMemory DepthImageMemory(const DepthImageJob& job) const override {
    return {.scratch = gpu::DepthScratchBytes(job)};
  }

  KernelMemory BoxMemory(const BoxDecoding& decoding) const override {
    return {.scratch = gpu::BoxScratchBytes(decoding)};
  }
  KernelMemory PackMemory(const PackingJob& job) const override {
    return {.scratch = gpu::PackScratchBytes(job)};
  }

  absl::StatusOr<DeviceBlock> AllocateAsync(int64_t bytes, Stream& stream) override {
    BEV_ASSIGN_OR_RETURN(gpu::DeviceBuffer buffer,
                         FromPool(gpu::DeviceBuffer::AllocateAsync(
                             bytes, {CudaStream::HandleOf(stream), pool_.get()})));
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

  absl::StatusOr<std::unique_ptr<Planner>> CreatePlanner() override {
    BEV_ASSIGN_OR_RETURN(gpu::PlanBuilder gather, gpu::PlanBuilder::Create());
    BEV_ASSIGN_OR_RETURN(gpu::StripPlanner strips, gpu::StripPlanner::Create());
    return std::make_unique<CudaPlanner>(pool_.get(), std::move(gather), std::move(strips));
  }

  std::unique_ptr<JpegDecoder> CreateJpegDecoder() override {
    return jpeg_.ok() ? MakeHardwareJpegDecoder(*jpeg_) : nullptr;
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
  int64_t pool_bytes_;
  int64_t history_bytes_;
  bool strips_;
  absl::StatusOr<JpegEngine> jpeg_;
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
                       gpu::MakeMemoryPool(options.device_pool_bytes + options.history_bytes));
  return std::make_unique<CudaBackend>(
      gpu, properties.name, std::move(pool), options,
      options.hardware_jpeg ? OpenJpegEngine() : absl::NotFoundError("--jpeg-decoder is cpu"));
}

}  // namespace bevserve
