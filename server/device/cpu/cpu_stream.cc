#include "server/device/cpu/cpu_stream.h"

#include <cstring>

#include "kernels/cpu/boxes.h"
#include "kernels/cpu/class_map.h"
#include "kernels/cpu/depth_image.h"
#include "kernels/cpu/image.h"
#include "kernels/cpu/join.h"
#include "kernels/cpu/packing.h"
#include "kernels/cpu/planar.h"
#include "kernels/cpu/pool.h"

namespace bevserve {

absl::Status CpuStream::Record(Event& event) {
  static_cast<CpuEvent&>(event).time = Clock::now();
  return absl::OkStatus();
}

absl::Status CpuStream::OrderAfter(const Event& /*event*/) { return absl::OkStatus(); }

absl::Status CpuStream::Synchronise() { return absl::OkStatus(); }

absl::Status CpuStream::UploadAsync(std::byte* to, const std::byte* host, int64_t bytes) {
  std::memcpy(to, host, bytes);
  return absl::OkStatus();
}

absl::Status CpuStream::DownloadAsync(std::byte* host, const std::byte* from, int64_t bytes) {
  std::memcpy(host, from, bytes);
  return absl::OkStatus();
}

absl::Status CpuStream::CopyAsync(std::byte* to, const std::byte* from, int64_t bytes) {
  std::memcpy(to, from, bytes);
  return absl::OkStatus();
}

absl::Status CpuStream::ZeroAsync(std::byte* to, int64_t bytes) {
  std::memset(to, 0, bytes);
  return absl::OkStatus();
}

absl::Status CpuStream::WriteAsync(std::byte* to, std::span<const std::byte> host) {
  std::ranges::copy(host, to);
  return absl::OkStatus();
}

absl::Status CpuStream::ResizeAsync(std::span<const SourceImage> images, ImageSize input,
                                    uint8_t* rgb, void* /*scratch*/) {
  cpu::Resize(images, input, rgb, threads_);
  return absl::OkStatus();
}

absl::Status CpuStream::ResizeAndNormaliseAsync(std::span<const SourceImage> images,
                                                ImageSize input, const Normalisation& normalisation,
                                                void* out, void* /*scratch*/) {
  cpu::ResizeAndNormalise(images, input, normalisation, out, threads_);
  return absl::OkStatus();
}

absl::Status CpuStream::EncodeColourAsync(const uint8_t* rgb, int cameras, ImageSize input,
                                          int stride, float* features) {
  cpu::EncodeColour(rgb, cameras, input, stride, features, threads_);
  return absl::OkStatus();
}

absl::Status CpuStream::ExtractAsync(StridedView source, PlanarShape shape, Layout layout,
                                     void* out) {
  cpu::Extract(source, shape, layout, out, threads_);
  return absl::OkStatus();
}

absl::Status CpuStream::SoftmaxAsync(DepthView logits, PlanarShape shape, float* out) {
  cpu::Softmax(logits.data, logits.dtype, shape, out, threads_);
  return absl::OkStatus();
}

absl::Status CpuStream::FlagNonFiniteAsync(const void* data, DType dtype, int64_t count,
                                           int32_t* flag) {
  if (!cpu::AllFinite(data, dtype, count)) *flag = 1;
  return absl::OkStatus();
}

absl::Status CpuStream::PoolAsync(const BackendPlan& plan, const EncodedView& inputs, GridView grid,
                                  void* /*scratch*/, FrameFlags& flags) {
  const PoolFlags found = cpu::Pool(static_cast<const CpuPlan&>(plan).plan, inputs.dense_depth(),
                                    inputs.dense_features(), grid, threads_);
  flags.pool.non_finite |= found.non_finite;
  flags.pool.overflow |= found.overflow;
  return absl::OkStatus();
}

absl::Status CpuStream::JoinGridsAsync(const JoinJob& job, PoolFlags* flags) {
  cpu::JoinGrids(job, *flags, threads_);
  return absl::OkStatus();
}

absl::Status CpuStream::DrawDepthAsync(const DepthImageJob& job, PointCloud cloud, void* images,
                                       void* /*scratch*/,
                                       absl::FunctionRef<absl::Status()> progress) {
  return cpu::DrawDepth(job, cloud, images, threads_, progress);
}

absl::Status CpuStream::ReduceScoresAsync(const ScoreReduction& reduction, const void* scores,
                                          uint8_t* result) {
  cpu::ReduceScores(reduction, scores, result, threads_);
  return absl::OkStatus();
}

absl::Status CpuStream::DecodeBoxesAsync(const BoxDecoding& decoding, const BoxMaps& maps,
                                         Box* boxes, BoxReport* report, void* /*scratch*/) {
  *report = cpu::DecodeBoxes(decoding, maps, boxes);
  return absl::OkStatus();
}

absl::Status CpuStream::PackAsync(const PackingJob& job, const void* dense, void* /*scratch*/,
                                  std::byte* host) {
  cpu::Pack(job, dense, host, threads_);
  return absl::OkStatus();
}

}  // namespace bevserve
