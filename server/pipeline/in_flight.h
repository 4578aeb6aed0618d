#pragma once

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "server/pipeline/frame_queue.h"

namespace bevserve {

// Holds the callbacks of the frames that are in slots, so that another thread can answer them if a
// slot never returns. Whoever takes a callback out must call it. Thread-safe.
class InFlight {
 public:
  // Takes `done`, unless the frames have been abandoned, which the error then explains.
  absl::Status Begin(const void* slot, Job::Done& done) {
    const std::scoped_lock lock(mutex_);
    if (cause_.ok()) frames_.emplace(slot, Entry{std::move(done), Clock::now()});
    return cause_;
  }

  // Null if the frame was abandoned meanwhile.
  Job::Done End(const void* slot) {
    const std::scoped_lock lock(mutex_);
    auto entry = frames_.extract(slot);
    return entry ? std::move(entry.mapped().done) : nullptr;
  }

  // Empty for all callers but the first.
  std::optional<std::vector<Job::Done>> Abandon(const absl::Status& cause) {
    const std::scoped_lock lock(mutex_);
    if (!cause_.ok()) return std::nullopt;
    cause_ = cause;
    std::vector<Job::Done> taken;
    for (auto& [slot, entry] : std::exchange(frames_, {})) taken.push_back(std::move(entry.done));
    return taken;
  }

  size_t size() const {
    const std::scoped_lock lock(mutex_);
    return frames_.size();
  }

  double LongestSeconds() const {
    const std::scoped_lock lock(mutex_);
    double longest = 0;
    for (const auto& [slot, entry] : frames_)
      longest = std::max(longest, SecondsSince(entry.since));
    return longest;
  }

 private:
  struct Entry {
    Job::Done done;
    Clock::time_point since;
  };

  mutable std::mutex mutex_;  // guards all below
  std::map<const void*, Entry> frames_;
  absl::Status cause_;
};

}  // namespace bevserve
