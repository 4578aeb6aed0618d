#pragma once

#include <utility>

#include "kernels/cuda/resources.h"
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

class CudaStream final : public Stream {
 public:
  explicit CudaStream(gpu::Stream stream) : stream_(std::move(stream)) {}

  cudaStream_t get() const { return stream_.get(); }
  cudaStream_t cuda_stream() const override { return get(); }

  absl::Status Record(Event& event) override;
  absl::Status OrderAfter(const Event& event) override;
  absl::Status Synchronise() override;
  absl::Status UploadAsync(std::byte* to, const std::byte* host, int64_t bytes) override;
  absl::Status DownloadAsync(std::byte* host, const std::byte* from, int64_t bytes) override;
  absl::Status CopyAsync(std::byte* to, const std::byte* from, int64_t bytes) override;
  absl::Status ZeroAsync(std::byte* to, int64_t bytes) override;
  absl::Status WriteAsync(std::byte* to, std::span<const std::byte> host) override;

 private:
  gpu::Stream stream_;
};

}  // namespace bevserve
