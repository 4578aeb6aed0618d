#include "server/device/cpu/cpu_stream.h"

#include <algorithm>
#include <cstring>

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

}  // namespace bevserve
