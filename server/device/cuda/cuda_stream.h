#pragma once

#include <utility>
#include <variant>

#include "kernels/cuda/plan.h"
#include "kernels/cuda/resources.h"
#include "kernels/cuda/strip_plan.h"
#include "server/device/stream.h"

namespace bevserve {

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(gpu::Event event) : event_(std::move(event)) {}

  cudaEvent_t get() const { return event_.get(); }

  absl::Status WaitEagerly() const override { return gpu::Wait(event_); }
  absl::Status Wait() const override;
  absl::StatusOr<double> SecondsAfter(const Event& earlier) const override;

 private:
  gpu::Event event_;
};

struct CudaPlan final : BackendPlan {
  explicit CudaPlan(std::variant<gpu::Plan, gpu::StripPlan> built) : plan(std::move(built)) {}

  int64_t bytes() const override {
    return std::visit([](const auto& kind) { return kind.bytes(); }, plan);
  }

  std::variant<gpu::Plan, gpu::StripPlan> plan;
};

class CudaStream final : public Stream {
 public:
  explicit CudaStream(gpu::Stream stream) : stream_(std::move(stream)) {}

  // For a stream that the CUDA back end made.
  static cudaStream_t HandleOf(Stream& stream) { return static_cast<CudaStream&>(stream).get(); }
  cudaStream_t get() const { return stream_.get(); }

  absl::Status Record(Event& event) override;
  absl::Status OrderAfter(const Event& event) override;
  absl::Status Synchronise() override;
  absl::Status UploadAsync(std::byte* to, const std::byte* host, int64_t bytes) override;
  absl::Status DownloadAsync(std::byte* host, const std::byte* from, int64_t bytes) override;
  absl::Status CopyAsync(std::byte* to, const std::byte* from, int64_t bytes) override;
  absl::Status ZeroAsync(std::byte* to, int64_t bytes) override;
  absl::Status WriteAsync(std::byte* to, std::span<const std::byte> host) override;
  absl::Status ResizeAsync(std::span<const SourceImage> images, ImageSize input, uint8_t* rgb,
                           void* scratch) override;
  absl::Status ResizeAndNormaliseAsync(std::span<const SourceImage> images, ImageSize input,
                                       const Normalisation& normalisation, void* out,
                                       void* scratch) override;
  absl::Status EncodeColourAsync(const uint8_t* rgb, int cameras, ImageSize input, int stride,
                                 float* features) override;
  absl::Status ExtractAsync(StridedView source, PlanarShape shape, Layout layout,
                            void* out) override;
  absl::Status SoftmaxAsync(DepthView logits, PlanarShape shape, float* out) override;
  absl::Status FlagNonFiniteAsync(const void* data, DType dtype, int64_t count,
                                  int32_t* flag) override;
  absl::Status PoolAsync(const BackendPlan& plan, const EncodedView& inputs, GridView grid,
                         void* scratch, FrameFlags& flags) override;
  absl::Status JoinGridsAsync(const JoinJob& job, PoolFlags* flags) override;
  absl::Status DrawDepthAsync(const DepthImageJob& job, PointCloud cloud, void* images,
                              void* scratch, absl::FunctionRef<absl::Status()> progress) override;
  absl::Status ReduceScoresAsync(const ScoreReduction& reduction, const void* scores,
                                 uint8_t* result) override;
  absl::Status DecodeBoxesAsync(const BoxDecoding& decoding, const BoxMaps& maps, Box* boxes,
                                BoxReport* report, void* scratch) override;
  absl::Status PackAsync(const PackingJob& job, const void* dense, void* scratch,
                         std::byte* host) override;

 private:
  gpu::Stream stream_;
};

}  // namespace bevserve
