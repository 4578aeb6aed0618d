#pragma once

#include <algorithm>
#include <deque>

namespace bevserve::client {

// How many of a live stream's frames may be on their way at once. Any more would only wait in the
// link's buffers, and grow stale there. As in TCP Vegas, the window opens while answers come about
// as quickly as they ever do, and closes when they queue. Not thread-safe.
class LiveWindow {
 public:
  int size() const { return size_; }

  // For a frame that succeeded. `under_way` is how many there were once it had been sent.
  void NoteAnswer(double seconds, int under_way) {
    recent_.push_back(seconds);
    if (recent_.size() > kRemembered) recent_.pop_front();
    const bool has_queued = seconds > kQueuedRatio * std::ranges::min(recent_) + kJitterSeconds;
    size_ = has_queued ? std::clamp(under_way - 1, 1, size_) : under_way + 1;
  }

 private:
  static constexpr size_t kRemembered = 32;
  // A frame that has waited behind one other takes twice as long.
  static constexpr double kQueuedRatio = 1.5;
  static constexpr double kJitterSeconds = 0.02;

  int size_ = 2;
  std::deque<double> recent_;  // the times from sending to being answered
};

}  // namespace bevserve::client
