#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "absl/status/statusor.h"
#include "kernels/cpu/thread_pool.h"

namespace bevserve {

// A point in a stream's work. It can be recorded again once its waits have been made or enqueued.
class Event {
 public:
  virtual ~Event() = default;

  // Polls before it sleeps, since a sleeping thread wakes late. For when a client is waiting.
  virtual absl::Status WaitEagerly() const = 0;
  virtual absl::Status Wait() const = 0;
  // Once both have been reached. The precision falls with the distance between them.
  virtual absl::StatusOr<double> SecondsAfter(const Event& earlier) const = 0;
};

// Work that a device does in order. On a GPU each call only enqueues, and its arguments' memory
// must outlive the work. On the CPU each call does the work. Pointers are to the device's memory
// unless said otherwise.
class Stream {
 public:
  virtual ~Stream() = default;

  virtual absl::Status Record(Event& event) = 0;
  // Later work on this stream starts after the event. The host does not wait.
  virtual absl::Status OrderAfter(const Event& event) = 0;
  virtual absl::Status Synchronise() = 0;

  // The host's side must be pinned.
  virtual absl::Status UploadAsync(std::byte* to, const std::byte* host, int64_t bytes) = 0;
  virtual absl::Status DownloadAsync(std::byte* host, const std::byte* from, int64_t bytes) = 0;
  virtual absl::Status CopyAsync(std::byte* to, const std::byte* from, int64_t bytes) = 0;
  virtual absl::Status ZeroAsync(std::byte* to, int64_t bytes) = 0;
  // Up to 2 KiB from any memory of the host's, which need not outlive the call.
  virtual absl::Status WriteAsync(std::byte* to, std::span<const std::byte> host) = 0;

  // Runs whichever form of a kernel suits the device. `on_cpu` takes a cpu::ThreadPool, and need
  // not return a status. `on_cuda` takes a cudaStream_t.
  template <typename OnCpu, typename OnCuda>
  absl::Status LaunchAsync(OnCpu on_cpu, OnCuda on_cuda) {
    if (cpu_threads() == nullptr) return on_cuda(cuda_stream());
    if constexpr (std::is_void_v<std::invoke_result_t<OnCpu, cpu::ThreadPool&>>) {
      on_cpu(*cpu_threads());
      return absl::OkStatus();
    } else {
      return on_cpu(*cpu_threads());
    }
  }

  // A stream has one of these, and the other is null.
  virtual cpu::ThreadPool* cpu_threads() const { return nullptr; }
  virtual cudaStream_t cuda_stream() const { return nullptr; }
};

}  // namespace bevserve
