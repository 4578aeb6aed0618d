#include "server/device/cuda/cuda_stream.h"

#include "kernels/cuda/boxes/boxes.h"
#include "kernels/cuda/class_map.h"
#include "kernels/cuda/copy.h"
#include "kernels/cuda/depth_image.h"
#include "kernels/cuda/error.h"
#include "kernels/cuda/image.h"
#include "kernels/cuda/join.h"
#include "kernels/cuda/packing/packing.h"
#include "kernels/cuda/planar.h"
#include "kernels/cuda/pool.h"

namespace bevserve {

absl::Status CudaEvent::Wait() const {
  return gpu::ToStatus(cudaEventSynchronize(get()), "waiting for the GPU");
}

absl::StatusOr<double> CudaEvent::SecondsAfter(const Event& earlier) const {
  float milliseconds = 0;
  BEV_RETURN_IF_CUDA_ERROR(
      cudaEventElapsedTime(&milliseconds, static_cast<const CudaEvent&>(earlier).get(), get()),
      "reading an event's time");
  return 1e-3 * milliseconds;
}

absl::Status CudaStream::Record(Event& event) {
  return gpu::ToStatus(cudaEventRecord(static_cast<CudaEvent&>(event).get(), get()),
                       "recording an event");
}

absl::Status CudaStream::OrderAfter(const Event& event) {
  return gpu::ToStatus(cudaStreamWaitEvent(get(), static_cast<const CudaEvent&>(event).get()),
                       "ordering streams");
}

absl::Status CudaStream::Synchronise() {
  return gpu::ToStatus(cudaStreamSynchronize(get()), "waiting for the GPU");
}

// In these two the driver finds the direction, since a client's shared memory may be on the GPU.
absl::Status CudaStream::UploadAsync(std::byte* to, const std::byte* host, int64_t bytes) {
  return gpu::ToStatus(cudaMemcpyAsync(to, host, bytes, cudaMemcpyDefault, get()),
                       "uploading a frame");
}

absl::Status CudaStream::DownloadAsync(std::byte* host, const std::byte* from, int64_t bytes) {
  return gpu::ToStatus(cudaMemcpyAsync(host, from, bytes, cudaMemcpyDefault, get()),
                       "downloading a reply");
}

absl::Status CudaStream::CopyAsync(std::byte* to, const std::byte* from, int64_t bytes) {
  return gpu::CopyManyAsync({{to, from, bytes}}, get());
}

absl::Status CudaStream::ZeroAsync(std::byte* to, int64_t bytes) {
  return gpu::ToStatus(cudaMemsetAsync(to, 0, bytes, get()), "clearing a buffer");
}

absl::Status CudaStream::WriteAsync(std::byte* to, std::span<const std::byte> host) {
  return gpu::WriteAsync(to, {host.data(), host.size()}, get());
}

absl::Status CudaStream::ResizeAsync(std::span<const SourceImage> images, ImageSize input,
                                     uint8_t* rgb, void* scratch) {
  return gpu::ResizeAsync(images, input, rgb, scratch, get());
}

absl::Status CudaStream::ResizeAndNormaliseAsync(std::span<const SourceImage> images,
                                                 ImageSize input,
                                                 const Normalisation& normalisation, void* out,
                                                 void* scratch) {
  return gpu::ResizeAndNormaliseAsync(images, input, normalisation, out, scratch, get());
}

absl::Status CudaStream::EncodeColourAsync(const uint8_t* rgb, int cameras, ImageSize input,
                                           int stride, float* features) {
  return gpu::EncodeColourAsync(rgb, cameras, input, stride, features, get());
}

absl::Status CudaStream::ExtractAsync(StridedView source, PlanarShape shape, Layout layout,
                                      void* out) {
  return gpu::ExtractAsync(source, shape, layout, out, get());
}

absl::Status CudaStream::SoftmaxAsync(DepthView logits, PlanarShape shape, float* out) {
  return gpu::SoftmaxAsync(logits.data, logits.dtype, shape, out, get());
}

absl::Status CudaStream::FlagNonFiniteAsync(const void* data, DType dtype, int64_t count,
                                            int32_t* flag) {
  return gpu::FlagNonFiniteAsync(data, dtype, count, flag, get());
}

absl::Status CudaStream::PoolAsync(const BackendPlan& plan, const EncodedView& inputs,
                                   GridView grid, void* scratch, FrameFlags& flags) {
  const auto& kind = static_cast<const CudaPlan&>(plan).plan;
  if (const auto* strips = std::get_if<gpu::StripPlan>(&kind)) {
    return gpu::PoolAsync(*strips, inputs, grid, scratch, get(),
                          {&flags.pool, &flags.depth, &flags.features});
  }
  return gpu::PoolAsync(std::get<gpu::Plan>(kind), inputs.dense_depth(), inputs.dense_features(),
                        grid, get(), &flags.pool);
}

absl::Status CudaStream::JoinGridsAsync(const JoinJob& job, PoolFlags* flags) {
  return gpu::JoinGridsAsync(job, flags, get());
}

absl::Status CudaStream::DrawDepthAsync(const DepthImageJob& job, PointCloud cloud, void* images,
                                        void* scratch,
                                        absl::FunctionRef<absl::Status()> /*progress*/) {
  return gpu::DrawDepthAsync(job, cloud, images, scratch, get());
}

absl::Status CudaStream::ReduceScoresAsync(const ScoreReduction& reduction, const void* scores,
                                           uint8_t* result) {
  return gpu::ReduceScoresAsync(reduction, scores, result, get());
}

absl::Status CudaStream::DecodeBoxesAsync(const BoxDecoding& decoding, const BoxMaps& maps,
                                          Box* boxes, BoxReport* report, void* scratch) {
  return gpu::DecodeBoxesAsync(decoding, maps, boxes, report, scratch, get());
}

absl::Status CudaStream::PackAsync(const PackingJob& job, const void* dense, void* scratch,
                                   std::byte* host) {
  return gpu::PackAsync(job, dense, scratch, host, get());
}

}  // namespace bevserve
