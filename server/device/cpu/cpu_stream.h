#pragma once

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

// Does each call's work at once, on the caller's thread and the pool's.
class CpuStream final : public Stream {
 public:
  explicit CpuStream(cpu::ThreadPool& threads) : threads_(threads) {}

  cpu::ThreadPool* cpu_threads() const override { return &threads_; }

  absl::Status Record(Event& event) override;
  absl::Status OrderAfter(const Event& event) override;
  absl::Status Synchronise() override;
  absl::Status UploadAsync(std::byte* to, const std::byte* host, int64_t bytes) override;
  absl::Status DownloadAsync(std::byte* host, const std::byte* from, int64_t bytes) override;
  absl::Status CopyAsync(std::byte* to, const std::byte* from, int64_t bytes) override;
  absl::Status ZeroAsync(std::byte* to, int64_t bytes) override;
  absl::Status WriteAsync(std::byte* to, std::span<const std::byte> host) override;

 private:
  cpu::ThreadPool& threads_;
};

}  // namespace bevserve
