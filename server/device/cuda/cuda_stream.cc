#include "server/device/cuda/cuda_stream.h"

#include "kernels/cuda/error.h"
#include "kernels/detail/cuda/copy.h"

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

}  // namespace bevserve
