#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/cpu/thread_pool.h"
#include "server/admission/frame_queue.h"
#include "server/core/ticker.h"
#include "server/exec/executor.h"
#include "server/video/decoders.h"

namespace bevserve {

struct PipelineOptions {
  int lanes = 4;  // on each device, like the plan cache
  int slots_per_lane = 2;
  int threads = 0;  // 0 is one for each core
  QueueLimits queue;
  int64_t output_bytes = 1024 * kMiB;
  int64_t plan_cache_bytes = 256 * kMiB;
  int64_t history_bytes = 2048 * kMiB;  // on each device
  StepOptions steps;
  VideoOptions video;
  bool warm_jpeg = false;  // start the JPEG decoders now, rather than on first use
  // A frame that makes no progress for longer has hung. 0 is 30 s on a GPU, and 600 s on the
  // CPU.
  double lane_timeout_seconds = 0;
  // Called once, if the device fails for good or a frame hangs. Every admitted job is then answered
  // UNAVAILABLE, as is every later submission. A hung frame blocks the pipeline's destructor.
  std::function<void(const absl::Status&)> on_device_lost;
  // How long one idle slot polls for a frame before it sleeps. The CPU back end never does.
  int poll_microseconds = 2000;
};

struct LaneStats {
  int busy_slots = 0;
  double busy_seconds = 0;  // the mean over its slots
};

// Summed over the devices.
struct PipelineStats {
  FrameQueue::Stats queue;
  std::vector<LaneStats> lanes;
  PlanCache::Stats plans;
  OutputPool::Stats outputs;
  int64_t input_bytes = 0;
  int64_t input_allocations = 0;
  DeviceMemory device;
  int64_t history_bytes = 0;
};

// Admits frames to a bounded queue, and gives them to the executors of one or more devices, with a
// thread for each slot. Whichever slot is free takes the next frame. Thread-safe.
class Pipeline {
 public:
  // Makes the lanes, and fails unless each slot passes the self-test.
  static absl::StatusOr<std::unique_ptr<Pipeline>> Create(std::unique_ptr<Backend> backend,
                                                          PipelineOptions options);
  static absl::StatusOr<std::unique_ptr<Pipeline>> Create(Backends backends,
                                                          PipelineOptions options);

  // Answers every admitted job first.
  ~Pipeline();

  // Builds the job's program. Fails if the job could not run even on an idle server.
  absl::Status Prepare(Job& job) const;

  absl::StatusOr<std::unique_ptr<QueuePlace>> TryKeepPlace(const Sender& sender) {
    return queue_->TryKeepPlace(sender);
  }

  // As FrameQueue::TryPush(), or INVALID_ARGUMENT for jobs that could never be admitted together.
  // It prepares any that are not prepared.
  absl::Status TrySubmit(std::vector<Job>& jobs, Admission admission = {});

  // Call it before freeing a model that has had frames, once none of them or its sequences is left.
  void Forget(const Model& model);

  const Backends& backends() const { return backends_; }
  const DeviceResources& resources(size_t device) const { return *devices_[device].resources; }
  const std::shared_ptr<VideoDecoders>& video() const { return video_; }
  const PipelineOptions& options() const { return options_; }
  // The most that the outputs of one submission may take.
  int64_t max_reply_bytes() const;
  PipelineStats stats() const;

 private:
  struct Device {
    std::vector<std::unique_ptr<Lane>> lanes;
    std::unique_ptr<DeviceResources> resources;  // its plans go before the streams that built them
    std::unique_ptr<Executor> executor;
  };

  Pipeline(Backends backends, PipelineOptions options);
  absl::Status AddDevice(size_t index);
  absl::Status CheckBytes(const BatchBytes& bytes) const;
  int MostRunning(const Program& program) const;
  void Serve(Executor& executor, Slot& slot, SlotKind kind);
  void WatchForHangs();
  void GiveBackMemory();
  void Abandon(const absl::Status& cause);

  const Backends backends_;
  const PipelineOptions options_;
  const std::shared_ptr<VideoDecoders> video_;
  cpu::ThreadPool threads_;
  BufferCache staging_buffers_;
  const std::shared_ptr<FrameQueue> queue_;
  const std::shared_ptr<OutputPool> outputs_;
  InFlight in_flight_;
  std::atomic<bool> heap_grew_ = false;
  std::optional<Ticker> watchdog_;
  std::vector<Device> devices_;
  int64_t last_history_bytes_ = 0;  // only the trimmer uses it
  std::optional<Ticker> trimmer_;
  std::vector<std::thread> slot_threads_;
};

}  // namespace bevserve
