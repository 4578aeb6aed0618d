// What the steps and the executor need of a device. They are written once, above this interface.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/geometry/projection.h"
#include "server/core/size_class.h"
#include "server/device/stream.h"
#include "server/device/workspace.h"

namespace bevserve {

// Host memory that the back end copies from and to at full speed. It may outlive the back end.
using HostBuffer = std::unique_ptr<std::byte, void (*)(std::byte*)>;

// Memory on the device, aligned to 16 bytes. Drop it only once all work on it has finished, and
// before the stream that it was allocated on.
using DeviceBlock = std::shared_ptr<std::byte>;

// Gather takes dense weights, and features with channels last. Strips take logits and any strides,
// and flag NaN in them. The CPU's one kernel counts as gather.
enum class PoolKernel : uint8_t { kGather, kStrips };

// Whether the time to build a plan counts, or later frames are expected to use it again.
enum class PlanUse : uint8_t { kOnce, kRepeatedly };

// Builds one plan at a time. For one thread.
class Planner {
 public:
  virtual ~Planner() = default;

  // The plan is ready in the stream's order.
  virtual absl::StatusOr<std::shared_ptr<BackendPlan>> BuildAsync(const Projection& projection,
                                                                  PoolKernel kernel,
                                                                  Stream& stream) = 0;
  // Sets the plan's points_per_camera. Neither this nor the next build may come before that work
  // has run.
  virtual void Finish(BackendPlan& /*plan*/) {}
};

// A device's own JPEG decoder. For one thread, and one frame at a time.
//
// Where a file's data ends early, a GPU's engines report nothing, and leave whatever was in the
// rest of the image. So nothing made from the pixels may leave the server until the host has
// checked the file. Some engines are reported to skip a whole image too, and report success.
class JpegDecoder {
 public:
  struct Job {
    std::string_view file;
    ImageView layout;  // from DecodedView(); either all of a frame's are planar, or none
    uint8_t* pixels = nullptr;
  };

  virtual ~JpegDecoder() = default;

  virtual bool Accepts(std::string_view file) = 0;
  // The files must outlive the work, which sets the pinned `unwritten` to 1 if it skips an image.
  // Returns false if the host has to decode them after all.
  virtual bool TryDecodeAsync(std::span<const Job> jobs, Stream& stream, int32_t* unwritten) = 0;
};

// The device memory that a kernel needs beside its inputs and outputs.
struct KernelMemory {
  int64_t scratch = 0;   // that its caller provides
  int64_t internal = 0;  // that it takes for itself
};

// Of a network's stream on a GPU. Every other stream's is high.
enum class Priority : uint8_t { kLow, kHigh };

struct DeviceMemory {
  int64_t used = 0;
  int64_t reserved = 0;
  int64_t limit = 0;
  int64_t for_history = 0;  // the part of the limit that frames and plans must leave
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
  // Whether CreateJpegDecoder() gives one, or else why not.
  virtual absl::Status HasJpegEngines() const = 0;

  // Any thread may ask these, without BindThread().
  virtual KernelMemory ResizeMemory(std::span<const SourceImage> images, ImageSize input) const = 0;
  // The quicker one. The same arguments get the same answer, so that a frame gets the same bytes.
  virtual PoolKernel ChoosePoolKernel(const Projection& projection, const EncodedView& inputs,
                                      PlanUse use) const = 0;
  virtual int64_t PlanBytes(const Projection& projection, PoolKernel kernel) const = 0;
  virtual KernelMemory PoolMemory(const Projection& projection, PoolKernel kernel,
                                  const EncodedView& inputs) const = 0;
  virtual KernelMemory DepthImageMemory(const DepthImageJob& job) const = 0;
  virtual KernelMemory BoxMemory(const BoxDecoding& decoding) const = 0;
  virtual KernelMemory PackMemory(const PackingJob& job) const = 0;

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
  virtual absl::StatusOr<std::unique_ptr<Planner>> CreatePlanner() = 0;
  virtual std::unique_ptr<JpegDecoder> CreateJpegDecoder() { return nullptr; }
  // For a network that runs on the host, or on the GPU. It may outlive the back end.
  virtual absl::StatusOr<std::unique_ptr<Workspace>> CreateWorkspace(bool on_host,
                                                                     Priority priority) = 0;
};

struct BackendOptions {
  int64_t device_pool_bytes = 2048 * kMiB;
  int64_t history_bytes = 0;  // added to the pool
  bool hardware_jpeg = true;
  bool strips = true;  // whether to pool on tensor cores where they can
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
