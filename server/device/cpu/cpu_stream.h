#pragma once

#include "kernels/cpu/plan.h"
#include "kernels/cpu/thread_pool.h"
#include "server/core/stages.h"
#include "server/device/stream.h"

namespace bevserve {

struct CpuEvent : Event {
  absl::Status WaitEagerly() const override { return absl::OkStatus(); }
  absl::Status Wait() const override { return absl::OkStatus(); }
  absl::StatusOr<double> SecondsAfter(const Event& earlier) const override {
    return std::chrono::duration<double>(time - static_cast<const CpuEvent&>(earlier).time).count();
  }

  Clock::time_point time;
};

struct CpuPlan final : BackendPlan {
  CpuPlan(const Projection& projection, cpu::ThreadPool& threads) : plan(projection, threads) {
    points_per_camera = plan.points_per_camera();
  }
  int64_t bytes() const override { return plan.bytes(); }

  cpu::Plan plan;
};

// Does each call's work at once, on the caller's thread and the pool's.
class CpuStream final : public Stream {
 public:
  explicit CpuStream(cpu::ThreadPool& threads) : threads_(threads) {}

  cpu::ThreadPool& threads() const { return threads_; }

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
  cpu::ThreadPool& threads_;
};

}  // namespace bevserve
