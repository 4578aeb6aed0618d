#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "kernels/detail/byte_copy.h"
#include "kernels/status_macros.h"
#include "server/device/stream.h"

namespace bevserve {

// A network's own buffers, and a stream that orders the work on them. For one thread at a time.
class Workspace {
 public:
  virtual ~Workspace() = default;

  virtual Stream& stream() = 0;

  // That stream as a cudaStream_t for the runtime, or null if the buffers are host memory.
  virtual void* runtime_stream() const = 0;

  // That stream's CUDA device; 0 if there is none.
  virtual int runtime_device() const { return 0; }

  // For start-up. The memory lasts as long as the workspace.
  virtual absl::StatusOr<std::byte*> Allocate(int64_t bytes) = 0;

  // Between these buffers and any other memory, in either direction.
  virtual absl::Status CopyAsync(std::byte* to, const std::byte* from, int64_t bytes) = 0;
  virtual absl::Status ZeroAsync(std::byte* to, int64_t bytes) = 0;
  absl::Status Wait() { return stream().Synchronise(); }

  // Between these buffers and the device's memory. A GPU makes them in one launch.
  virtual absl::Status CopyManyAsync(std::span<const ByteCopy> copies) {
    for (const auto& [to, from, bytes] : copies) BEV_RETURN_IF_ERROR(CopyAsync(to, from, bytes));
    return absl::OkStatus();
  }
};

}  // namespace bevserve
