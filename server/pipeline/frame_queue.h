#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "server/pipeline/frame.h"
#include "server/pipeline/output_pool.h"

namespace bevserve {

struct Job {
  Frame frame;
  Clock::time_point received = Clock::now();
  Clock::time_point deadline = Clock::time_point::max();
  std::shared_ptr<const std::atomic<bool>> cancelled;  // optional
  // Called exactly once if the job is admitted, on a lane's thread. It must not block.
  absl::AnyInvocable<void(absl::StatusOr<FrameResult>)> done;
};

struct AdmittedJob {
  Job job;
  OutputLease output;
};

struct QueueLimits {
  int frames = 128;
  int64_t input_bytes = 1024 * kMiB;
};

// The frames that wait for a lane, first in, first out. Each holds the room for its reply from the
// moment it is admitted, so an admitted batch can always finish. Thread-safe.
class FrameQueue {
 public:
  struct Stats {
    int64_t frames = 0;
    int64_t input_bytes = 0;
  };

  explicit FrameQueue(QueueLimits limits) : limits_(limits) {}

  // Takes all of `jobs`, or leaves them all and says why; never waits. On RESOURCE_EXHAUSTED,
  // `on_room` (if any) is called once, on a lane's thread, when another try may succeed.
  absl::Status TryPush(std::vector<Job>& jobs, OutputPool& outputs, std::function<void()> on_room);

  // Waits for a job. Empty once the queue is closed and drained.
  std::optional<AdmittedJob> Pop();

  // Says that the output pool has more room.
  void NoteRoom();

  // Refuses further jobs with UNAVAILABLE.
  void Close();

  Stats stats() const;

 private:
  const QueueLimits limits_;
  mutable std::mutex mutex_;  // guards all below; taken before the output pool's
  std::condition_variable changed_;
  std::deque<AdmittedJob> jobs_;
  int64_t input_bytes_ = 0;
  std::vector<std::function<void()>> waiting_for_room_;
  bool wake_waiters_ = false;
  bool closed_ = false;
};

}  // namespace bevserve
