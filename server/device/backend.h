// A device that the server computes on: its streams, events and memory. It knows no kernel.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/cpu/thread_pool.h"
#include "server/core/size_class.h"
#include "server/device/stream.h"
#include "server/device/workspace.h"

namespace bevserve {

// Host memory that the back end copies from and to at full speed. It may outlive the back end.
using HostBuffer = std::unique_ptr<std::byte, void (*)(std::byte*)>;

// Memory on the device, aligned to 16 bytes. Drop it only once all work on it has finished, and
// before the stream that it was allocated on.
using DeviceBlock = std::shared_ptr<std::byte>;

// Of a network's stream on a GPU. Every other stream's is high.
enum class Priority : uint8_t { kLow, kHigh };

struct DeviceMemory {
  int64_t used = 0;
  int64_t reserved = 0;
  int64_t limit = 0;
  int64_t for_sequences = 0;  // the part of the limit that is kept for their state
};

// Device memory that another process can map.
struct ExportedMemory {
  std::span<std::byte> bytes;
  std::shared_ptr<const void> owner;
  int descriptor = -1;  // for that process; the caller closes it
};

// Thread-safe. It must outlive what it creates, unless that says otherwise.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string name() const = 0;
  virtual std::string device() const = 0;
  // Whether the device is the CPU, so that its memory is the host's.
  bool is_host() const { return name() == "cpu"; }
  virtual DeviceMemory memory() const = 0;
  // What AllocateAsync() draws on, for kernels that allocate for themselves. Null on the CPU.
  virtual cudaMemPool_t cuda_pool() const { return nullptr; }
  bool runs_cuda() const { return cuda_pool() != nullptr; }

  // Call it before a thread uses any of the rest, or what they make.
  virtual absl::Status BindThread() const { return absl::OkStatus(); }

  // The memory is usable in the stream's order.
  virtual absl::StatusOr<DeviceBlock> AllocateAsync(int64_t bytes, Stream& stream) = 0;
  // The same, for a block that later frames will use. Once it is dropped, any model can have its
  // memory, which is not so of a thread's heap.
  virtual absl::StatusOr<DeviceBlock> AllocateLastingAsync(int64_t bytes, Stream& stream) {
    return AllocateAsync(bytes, stream);
  }
  virtual absl::StatusOr<HostBuffer> AllocateHost(int64_t bytes) = 0;
  // Makes other memory as quick as a HostBuffer, for as long as the result lasts.
  virtual absl::StatusOr<HostBuffer> Pin(std::span<std::byte> /*memory*/) {
    return HostBuffer(nullptr, nullptr);
  }
  // At least this many bytes, all zero, from outside the pool.
  virtual absl::StatusOr<ExportedMemory> AllocateForExport(int64_t /*bytes*/) {
    return absl::FailedPreconditionError("the server computes on the CPU");
  }

  // `threads` must outlive it.
  virtual absl::StatusOr<std::unique_ptr<Stream>> CreateStream(cpu::ThreadPool& threads) = 0;
  virtual absl::StatusOr<std::unique_ptr<Event>> CreateEvent() = 0;
  // For a network that runs on the host, or on the GPU. It may outlive the back end.
  virtual absl::StatusOr<std::unique_ptr<Workspace>> CreateWorkspace(bool on_host,
                                                                     Priority priority) = 0;
};

struct BackendOptions {
  int64_t device_pool_bytes = 2048 * kMiB;
  int64_t sequence_bytes = 0;  // added to the pool, for the state of sequences
};

std::unique_ptr<Backend> MakeCpuBackend();

// Fails with Failure::kNoGpu if there are none.
absl::StatusOr<int> CountGpus();

// `gpu` counts the visible ones from 0.
absl::StatusOr<std::unique_ptr<Backend>> MakeCudaBackend(const BackendOptions& options,
                                                         int gpu = 0);

// One for each device that the server computes on, and all of one kind.
using Backends = std::vector<std::unique_ptr<Backend>>;

}  // namespace bevserve
