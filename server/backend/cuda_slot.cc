#include "server/backend/cuda_slot.h"

#include <array>

#include "kernels/cuda/error.h"
#include "kernels/cuda/image.h"
#include "kernels/cuda/plan.h"
#include "kernels/cuda/planar.h"
#include "kernels/cuda/pool.h"

namespace bevserve {
namespace {

// The moments of a frame at which an event is recorded.
enum Mark : uint8_t {
  kPlanning,
  kPlanned,
  kUploading,
  kUploaded,
  kEncoding,
  kEncoded,
  kPooled,
  kDownloaded,
  kMarks
};

// A frame's device memory. All of it is allocated on the slot's stream before the upload and freed
// there after the download, and events order the lane's stream between the two.
struct FrameMemory {
  gpu::DeviceBuffer input;
  gpu::DeviceBuffer rgb;
  gpu::DeviceBuffer depth;     // if it has to be computed
  gpu::DeviceBuffer features;  // likewise
  gpu::DeviceBuffer grid;

  // Where a part of the staged input is after the upload.
  template <typename T>
  const T* Uploaded(const Work& work, const T* part) const {
    return input.data<const T>() + (part - reinterpret_cast<const T*>(work.input.data()));
  }
};

struct Encoded {
  DepthView depth;
  FeatureView features;
};

absl::StatusOr<FrameMemory> AllocateAsync(const Work& work, FrustumShape shape,
                                          gpu::StreamContext context) {
  int64_t rgb = 0;
  int64_t depth = 0;
  int64_t features = 0;
  if (const auto* tensors = std::get_if<StagedTensors>(&work.parts)) {
    const TensorFormat& format = tensors->format;
    if (format.depth_is_logits) depth = shape.points() * SizeOf(DType::kFloat32);
    if (format.feature_layout == Layout::kChannelsFirst) {
      features = SizeOf(format.feature_dtype) * shape.rays() * format.channels;
    }
  } else {
    rgb = shape.cameras * std::get<StagedImages>(work.parts).input.pixels() * 3;
    features = SizeOf(DType::kFloat32) * shape.rays() * kColourChannels;
  }
  FrameMemory memory;
  for (const auto& [buffer, bytes] :
       {std::pair<gpu::DeviceBuffer*, int64_t>{&memory.input, std::ssize(work.input)},
        {&memory.rgb, rgb},
        {&memory.depth, depth},
        {&memory.features, features},
        {&memory.grid, work.grid_bytes}}) {
    BEV_ASSIGN_OR_RETURN(*buffer, gpu::DeviceBuffer::AllocateAsync(bytes, context));
  }
  return memory;
}

absl::StatusOr<Encoded> EncodeAsync(const StagedTensors& tensors, const Work& work,
                                    FrustumShape shape, const FrameMemory& memory,
                                    gpu::StreamContext context) {
  const TensorFormat& format = tensors.format;
  Encoded out{{memory.Uploaded(work, tensors.depth), format.depth_dtype},
              {memory.Uploaded(work, tensors.features), format.feature_dtype, format.channels}};
  if (format.depth_is_logits) {
    BEV_RETURN_IF_ERROR(gpu::SoftmaxAsync(out.depth.data, format.depth_dtype,
                                          {shape.cameras, shape.depths, shape.pixels()},
                                          memory.depth.data<float>(), context.stream));
    out.depth = {memory.depth.data(), DType::kFloat32};
  }
  if (format.feature_layout == Layout::kChannelsFirst) {
    BEV_RETURN_IF_ERROR(gpu::ToChannelsLastAsync(out.features.data, format.feature_dtype,
                                                 {shape.cameras, format.channels, shape.pixels()},
                                                 memory.features.data(), context.stream));
    out.features.data = memory.features.data();
  }
  return out;
}

absl::StatusOr<Encoded> EncodeAsync(const StagedImages& staged, const Work& work,
                                    FrustumShape shape, const FrameMemory& memory,
                                    gpu::StreamContext context) {
  std::vector<SourceImage> images = staged.images;
  for (SourceImage& image : images) image.view.pixels = memory.Uploaded(work, image.view.pixels);
  auto* rgb = memory.rgb.data<uint8_t>();
  BEV_RETURN_IF_ERROR(gpu::ResizeAsync(images, staged.input, rgb, context));
  BEV_RETURN_IF_ERROR(gpu::EncodeColourAsync(rgb, shape.cameras, staged.input, staged.stride,
                                             memory.features.data<float>(), context.stream));
  return Encoded{{}, {memory.features.data(), DType::kFloat32, kColourChannels}};
}

class CudaSlot final : public Slot {
 public:
  CudaSlot(std::shared_ptr<CudaLane> lane, gpu::Stream stream, gpu::PlanBuilder builder,
           std::array<gpu::Event, kMarks> events, gpu::PinnedBuffer flags)
      : lane_(std::move(lane)),
        stream_(std::move(stream)),
        builder_(std::move(builder)),
        events_(std::move(events)),
        flags_(std::move(flags)) {}

  absl::StatusOr<std::shared_ptr<const BackendPlan>> BuildPlan(
      const Projection& projection) override {
    absl::StatusOr<gpu::Plan> plan = BuildTimed(projection);
    if (!plan.ok()) return Recover(plan.status());
    return std::make_shared<PlanHolder<gpu::Plan>>(*std::move(plan));
  }

  absl::StatusOr<Outcome> Run(const Work& work) override {
    const gpu::Plan& plan = PlanHolder<gpu::Plan>::Of(work);
    const absl::StatusOr<FrameMemory> memory = AllocateAsync(work, plan.shape(), own());
    if (!memory.ok()) return Recover(memory.status());
    absl::StatusOr<Outcome> outcome = RunIn(*memory, plan, work);
    if (!outcome.ok()) return Recover(outcome.status());
    return outcome;
  }

 private:
  gpu::StreamContext own() const { return {stream_.get(), lane_->pool}; }
  PoolFlags* flags() const { return reinterpret_cast<PoolFlags*>(flags_.get()); }

  absl::Status Record(Mark mark, const gpu::Stream& stream) const {
    return gpu::ToStatus(cudaEventRecord(events_[mark].get(), stream.get()), "recording an event");
  }

  absl::Status OrderAfter(Mark mark, const gpu::Stream& stream) const {
    return gpu::ToStatus(cudaStreamWaitEvent(stream.get(), events_[mark].get()),
                         "ordering streams");
  }

  absl::StatusOr<gpu::Plan> BuildTimed(const Projection& projection) {
    BEV_RETURN_IF_ERROR(Record(kPlanning, stream_));
    BEV_ASSIGN_OR_RETURN(gpu::Plan plan, builder_.Build(projection, own()));
    BEV_RETURN_IF_ERROR(Record(kPlanned, stream_));
    return plan;
  }

  absl::StatusOr<Outcome> RunIn(const FrameMemory& memory, const gpu::Plan& plan,
                                const Work& work) {
    *flags() = {};
    BEV_RETURN_IF_ERROR(Record(kUploading, stream_));
    BEV_RETURN_IF_CUDA_ERROR(
        cudaMemcpyAsync(memory.input.data(), work.input.data(), work.input.size(),
                        cudaMemcpyHostToDevice, stream_.get()),
        "uploading a frame");
    BEV_RETURN_IF_ERROR(Record(kUploaded, stream_));
    BEV_RETURN_IF_ERROR(ComputeAsync(memory, plan, work));
    BEV_RETURN_IF_ERROR(OrderAfter(kPooled, stream_));
    BEV_RETURN_IF_CUDA_ERROR(cudaMemcpyAsync(work.grid.data, memory.grid.data(), work.grid_bytes,
                                             cudaMemcpyDeviceToHost, stream_.get()),
                             "downloading a grid");
    BEV_RETURN_IF_ERROR(Record(kDownloaded, stream_));
    BEV_RETURN_IF_ERROR(gpu::Wait(events_[kDownloaded]));
    return ReadOutcome(work.plan_is_new);
  }

  absl::Status ComputeAsync(const FrameMemory& memory, const gpu::Plan& plan, const Work& work) {
    const gpu::Stream& stream = lane_->stream;
    const std::scoped_lock lock(lane_->enqueuing);
    BEV_RETURN_IF_ERROR(OrderAfter(kUploaded, stream));
    BEV_RETURN_IF_ERROR(Record(kEncoding, stream));
    const auto encode = [&](const auto& parts) {
      return EncodeAsync(parts, work, plan.shape(), memory, {stream.get(), lane_->pool});
    };
    BEV_ASSIGN_OR_RETURN(const Encoded encoded, std::visit(encode, work.parts));
    BEV_RETURN_IF_ERROR(Record(kEncoded, stream));
    BEV_RETURN_IF_ERROR(gpu::PoolAsync(plan, encoded.depth, encoded.features,
                                       {memory.grid.data(), work.grid.dtype, work.grid.layout},
                                       stream.get(), flags()));
    return Record(kPooled, stream);
  }

  absl::StatusOr<Outcome> ReadOutcome(bool plan_is_new) const {
    absl::Status status;
    const auto between = [&](cudaEvent_t start, Mark end) {
      float milliseconds = 0;
      status.Update(gpu::ToStatus(cudaEventElapsedTime(&milliseconds, start, events_[end].get()),
                                  "reading an event's time"));
      return 1e-3 * milliseconds;
    };
    // Elapsed times are float, so only the frame's start is measured from the distant epoch.
    std::array<double, kMarks> at{};
    at[kUploading] = between(lane_->epoch, kUploading);
    for (const Mark mark : {kUploaded, kEncoding, kEncoded, kPooled, kDownloaded}) {
      at[mark] = at[kUploading] + between(events_[kUploading].get(), mark);
    }
    Outcome outcome{.flags = *flags(),
                    .timeline = DeviceTimeline{{at[kUploading], at[kUploaded]},
                                               {at[kEncoding], at[kPooled]},
                                               {at[kPooled], at[kDownloaded]}}};
    if (plan_is_new) outcome.times[Stage::kPlan] = between(events_[kPlanning].get(), kPlanned);
    outcome.times[Stage::kUpload] = at[kUploaded] - at[kUploading];
    outcome.times[Stage::kEncode] = at[kEncoded] - at[kEncoding];
    outcome.times[Stage::kPool] = at[kPooled] - at[kEncoded];
    outcome.times[Stage::kDownload] = at[kDownloaded] - at[kPooled];
    BEV_RETURN_IF_ERROR(status);
    return outcome;
  }

  // After a failure, waits until whatever was enqueued has stopped using the frame's memory. If
  // that fails too, the error is sticky, and only a new process can use the GPU again.
  absl::Status Recover(const absl::Status& failure) const {
    const cudaError_t lane = cudaStreamSynchronize(lane_->stream.get());
    if (cudaStreamSynchronize(stream_.get()) != cudaSuccess || lane != cudaSuccess) {
      return absl::UnavailableError(absl::StrCat("the GPU has failed: ", failure.message()));
    }
    if (!absl::IsResourceExhausted(failure)) return failure;
    return absl::ResourceExhaustedError(
        absl::StrCat(failure.message(), "; the pool's cap is --device-pool-mib"));
  }

  std::shared_ptr<CudaLane> lane_;
  gpu::Stream stream_;
  gpu::PlanBuilder builder_;
  std::array<gpu::Event, kMarks> events_;
  gpu::PinnedBuffer flags_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Slot>> MakeCudaSlot(std::shared_ptr<CudaLane> lane) {
  BEV_ASSIGN_OR_RETURN(gpu::Stream stream, gpu::MakeStream());
  BEV_ASSIGN_OR_RETURN(gpu::PlanBuilder builder, gpu::PlanBuilder::Create());
  BEV_ASSIGN_OR_RETURN(gpu::PinnedBuffer flags, gpu::MakePinned(sizeof(PoolFlags)));
  std::array<gpu::Event, kMarks> events;
  for (gpu::Event& event : events) {
    BEV_ASSIGN_OR_RETURN(event, gpu::MakeEvent());
  }
  return std::make_unique<CudaSlot>(std::move(lane), std::move(stream), std::move(builder),
                                    std::move(events), std::move(flags));
}

}  // namespace bevserve
