#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/cpu/thread_pool.h"
#include "server/backend/backend.h"
#include "server/pipeline/frame_queue.h"
#include "server/pipeline/output_pool.h"
#include "server/pipeline/plan_cache.h"
#include "server/pipeline/slot_runner.h"

namespace bevserve {

struct PipelineOptions {
  int lanes = 4;
  int slots_per_lane = 2;
  int threads = 0;  // 0 is one for each core
  QueueLimits queue;
  int64_t output_bytes = 1024 * kMiB;
  int64_t plan_cache_bytes = 256 * kMiB;
  bool warm_jpeg = false;  // start the JPEG decoders now, rather than on first use
  // Called on a lane's thread for each frame that finds the device lost.
  std::function<void(const absl::Status&)> on_device_lost;
};

struct LaneStats {
  int busy_slots = 0;
  double busy_seconds = 0;  // the mean over its slots
};

struct PipelineStats {
  FrameQueue::Stats queue;
  std::vector<LaneStats> lanes;
  PlanCache::Stats plans;
  OutputPool::Stats outputs;
  int64_t input_bytes = 0;
  int64_t input_allocations = 0;
  DeviceMemory device;
};

// Takes frames from a bounded queue through a back end's lanes, with a thread for each slot.
// Thread-safe.
class Pipeline {
 public:
  // Makes the lanes, and fails unless each slot passes the self-test.
  static absl::StatusOr<std::unique_ptr<Pipeline>> Create(std::unique_ptr<Backend> backend,
                                                          PipelineOptions options);

  // Answers every admitted job first.
  ~Pipeline();

  // INVALID_ARGUMENT if this frame could not be admitted even on an idle server.
  absl::Status CheckFits(const Frame& frame) const;

  // As FrameQueue::TryPush(), or INVALID_ARGUMENT for jobs that could never be admitted together.
  absl::Status TrySubmit(std::vector<Job>& jobs, std::function<void()> on_room = nullptr);

  const Backend& backend() const { return *backend_; }
  const PipelineOptions& options() const { return options_; }
  // The most that the outputs of one submission may take.
  int64_t max_reply_bytes() const;
  PipelineStats stats() const;

 private:
  Pipeline(std::unique_ptr<Backend> backend, PipelineOptions options);
  absl::Status CheckBytes(int64_t input_bytes, std::span<const int64_t> reply_bytes) const;
  void Serve(SlotRunner& runner);
  absl::StatusOr<FrameResult> Answer(SlotRunner& runner, const Job& job, OutputLease output);

  // In order of construction: plans must go before the slots that built them.
  const std::unique_ptr<Backend> backend_;
  const PipelineOptions options_;
  cpu::ThreadPool threads_;
  std::vector<std::unique_ptr<SlotRunner>> runners_;
  PlanCache plans_;
  const std::shared_ptr<FrameQueue> queue_;
  const std::shared_ptr<OutputPool> outputs_;
  std::vector<std::thread> workers_;
};

}  // namespace bevserve
