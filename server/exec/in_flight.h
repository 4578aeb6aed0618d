#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "server/admission/job.h"
#include "server/core/heartbeat.h"
#include "server/core/mutex.h"

namespace bevserve {

// Holds the callbacks of the frames that have left the queue, so that another thread can answer
// them if their device hangs. Whoever takes a callback out must call it. A frame is known by its
// heartbeat. Thread-safe.
class InFlight {
 public:
  // Takes `done`, unless the frames have been abandoned, which the error then explains.
  absl::Status Begin(const Heartbeat* frame, Job::Done& done) {
    const MutexLock lock(mutex_);
    if (cause_.ok()) frames_.emplace(frame, std::exchange(done, nullptr));
    return cause_;
  }

  // Null if it does not have the callback, as when the frame was abandoned meanwhile.
  Job::Done End(const Heartbeat* frame) {
    const MutexLock lock(mutex_);
    auto entry = frames_.extract(frame);
    return entry ? std::move(entry.mapped()) : nullptr;
  }

  // Empty for all callers but the first.
  std::optional<std::vector<Job::Done>> Abandon(const absl::Status& cause) {
    const MutexLock lock(mutex_);
    if (!cause_.ok()) return std::nullopt;
    cause_ = cause;
    std::vector<Job::Done> taken;
    for (auto& [frame, done] : std::exchange(frames_, {})) taken.push_back(std::move(done));
    return taken;
  }

  size_t size() const {
    const MutexLock lock(mutex_);
    return frames_.size();
  }

  double LongestSecondsWithoutProgress() const {
    const MutexLock lock(mutex_);
    double longest = 0;
    for (const auto& [frame, done] : frames_)
      longest = std::max(longest, frame->SecondsSinceBeat());
    return longest;
  }

 private:
  mutable Mutex mutex_;
  std::map<const Heartbeat*, Job::Done> frames_ ABSL_GUARDED_BY(mutex_);
  absl::Status cause_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace bevserve
