#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "server/admission/fair_queue.h"
#include "server/admission/job.h"
#include "server/admission/start_rules.h"
#include "server/core/budget.h"
#include "server/core/mutex.h"

namespace bevserve {

struct QueueLimits {
  int frames = 128;
  int64_t input_bytes = 1024 * kMiB;
  int64_t work_bytes = 2048 * kMiB;  // host memory for the frames that have left the queue
};

// What a batch of jobs takes from the queue and from the output pool.
struct BatchBytes {
  explicit BatchBytes(std::span<const Job> jobs);

  int64_t inputs = 0;
  std::vector<int64_t> replies;
};

class FrameQueue;

// One frame's room in the queue, kept while its message arrives. The queue must outlive it.
class QueuePlace {
 public:
  QueuePlace(FrameQueue& queue, Budget::Charge charge)
      : queue_(queue), charge_(std::move(charge)) {}
  QueuePlace(const QueuePlace&) = delete;
  QueuePlace& operator=(const QueuePlace&) = delete;
  ~QueuePlace();

 private:
  friend class FrameQueue;
  FrameQueue& queue_;
  Budget::Charge charge_;
};

// How jobs ask to be let in.
struct Admission {
  Sender sender;
  QueuePlace* place = nullptr;  // given up to make room for them
  // After Failure::kBusy, called once, on a slot's thread, when another try may succeed.
  std::function<void()> on_room;
};

// The frames that wait for a slot. Models take turns, as do each model's hosts, and each host's
// connections. A frame holds the room for its reply from the moment it is admitted, so an admitted
// batch can always finish. It leaves only once StartRules lets it, so whatever it waits for, it
// holds no slot meanwhile. Thread-safe.
class FrameQueue {
 public:
  struct Stats {
    int64_t frames = 0;
    int64_t input_bytes = 0;
    int64_t arriving = 0;  // places kept
    int64_t work_bytes = 0;
    int64_t waiting_for_memory = 0;
  };

  // `device_bytes` has each device's budget. A thread that sleeps wakes late, so one caller of
  // Pop() at a time polls for `polling` first, and again whenever a place is kept.
  FrameQueue(QueueLimits limits, std::span<const int64_t> device_bytes,
             std::chrono::microseconds polling = {})
      : polling_time_(polling),
        frames_(limits.frames),
        input_bytes_(limits.input_bytes),
        rules_(limits.work_bytes, device_bytes) {}

  // Neither waits. TryPush() takes all of `jobs`, or leaves them all and says why.
  absl::StatusOr<std::unique_ptr<QueuePlace>> TryKeepPlace(const Sender& sender);
  absl::Status TryPush(std::vector<Job>& jobs, const BatchBytes& bytes, OutputPool& outputs,
                       Admission admission);

  // For a job that was admitted before, and so is over no limit. A closed queue answers it.
  void PushAgain(AdmittedJob admitted);

  // Waits for a job that may start in this slot. Empty once the queue is closed and drained.
  std::optional<AdmittedJob> Pop(SlotKind slot = {});
  // Call it once for each job that was popped, when its memory has been given back.
  void NoteFinished(const Model* model);

  // Empties the queue, for jobs that will never run.
  std::vector<Job> TakeAll();

  // Says that the output pool has more room.
  void NoteRoom();

  // Refuses further jobs with `why`.
  void Close(const absl::Status& why);

  int64_t uncharged_work_bytes() const;
  Stats stats() const;

 private:
  struct Entry {
    AdmittedJob admitted;
    Budget::Charge frame;
    Budget::Charge input_bytes;
    uint64_t ticket = 0;
    bool waited_for_memory = false;
  };

  absl::Status Full() const;
  std::optional<AdmittedJob> TryPop(SlotKind slot) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // These two release the lock for a while.
  void CallWaiters() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Poll() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool EndPolling() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WakeSlots(size_t jobs) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::chrono::microseconds polling_time_;
  std::atomic<uint64_t> polls_ended_ = 0;  // changed under the mutex
  Budget frames_;
  Budget input_bytes_;

  mutable Mutex mutex_;  // taken before the output pool's
  CondVar changed_;
  StartRules rules_ ABSL_GUARDED_BY(mutex_);
  FairQueue<Entry> jobs_ ABSL_GUARDED_BY(mutex_);
  int64_t waiting_for_memory_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<std::function<void()>> waiting_for_room_ ABSL_GUARDED_BY(mutex_);
  bool wake_waiters_ ABSL_GUARDED_BY(mutex_) = false;
  bool poll_wanted_ ABSL_GUARDED_BY(mutex_) = false;
  bool polling_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status closed_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace bevserve
