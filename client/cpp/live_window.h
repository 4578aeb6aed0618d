#pragma once

#include <algorithm>
#include <deque>
#include <ranges>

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

// Tells when a live stream's video should skip to a key frame: when the packets that a frame has to
// catch up on would take much longer to arrive than the quickest recent frame did. The link's speed
// is the best of the last few, so that one late answer costs no pictures. Not thread-safe.
class LinkSpeed {
 public:
  // For a frame that succeeded. `seconds` is from sending to being answered, less the server's own.
  void NoteAnswer(double seconds, size_t bytes) {
    recent_.push_back({seconds, seconds / static_cast<double>(bytes)});
    if (recent_.size() > kRemembered) recent_.pop_front();
  }

  bool IsTooSlowFor(size_t bytes) const {
    if (recent_.empty()) return false;
    const auto latest = recent_ | std::views::reverse | std::views::take(kForSpeed);
    const double expected =
        static_cast<double>(bytes) *
        std::ranges::min(latest, {}, &Transit::seconds_per_byte).seconds_per_byte;
    return expected > std::ranges::min(recent_, {}, &Transit::seconds).seconds + kCatchUpSeconds;
  }

 private:
  static constexpr size_t kRemembered = 8;
  static constexpr int kForSpeed = 3;
  static constexpr double kCatchUpSeconds = 0.3;

  struct Transit {
    double seconds = 0;
    double seconds_per_byte = 0;
  };
  std::deque<Transit> recent_;
};

}  // namespace bevserve::client
