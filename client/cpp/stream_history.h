#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "bevserve/v1/frame.pb.h"

namespace bevserve::client {

// What a stream needs to give a new call the history and the tracks that its last call had. It
// keeps nothing for a model without those. Not thread-safe.
class StreamHistory {
 public:
  // Without `keep_frames` a new call starts with no history, and its first result warns of that.
  explicit StreamHistory(bool keep_frames) : keep_frames_(keep_frames) {}

  // Takes the stream's next answered frame, which is number `sequence` and was under `rig`.
  // Renumbers the result's earlier frames, which the server counts from the start of the call, and
  // warns in it if the history was lost.
  void Record(v1::Frame frame, int64_t sequence, const std::optional<v1::Rig>& rig,
              v1::FrameResult& result);

  // The frames that a new call must be sent before the stream's frame number `next_sequence`.
  std::vector<v1::Frame> StartCall(int64_t next_sequence);

  // What the first of the caller's frames on a new call must be sent with, merged under its own.
  const v1::Frame& tracker() const { return tracker_; }

  // Takes the answer to the next of the frames that StartCall() gave. Fails rather than let later
  // frames go on with a history that has a hole in it.
  absl::Status RecordRebuilt(const v1::FrameResult& result);

  // The oldest frame that StartCall() would give.
  std::optional<int64_t> oldest_sequence() const {
    return entries_.empty() ? std::nullopt : std::optional(entries_.front().sequence);
  }

  // Only StartCall() changes what this returns, so any thread may ask during a call.
  int64_t SequenceInStream(int64_t position_in_call) const;

 private:
  // A run of frames that failed is kept as one frame with no inputs. That fails on the new server
  // too, which therefore gives the same HISTORY_GAP warnings.
  struct Entry {
    v1::Frame frame;
    int64_t sequence = 0;
    bool succeeded = false;
  };

  void Keep(v1::Frame frame, int64_t sequence, const v1::Rig& rig, int frames_to_rebuild);

  const bool keep_frames_;
  bool has_history_ = false;   // the server holds frames that later ones can use
  std::deque<Entry> entries_;  // the oldest first

  v1::Frame tracker_;  // only its tracker_state and reset_history

  // Of the current call.
  std::vector<int64_t> rebuilt_sequences_;  // of the frames that StartCall() gave
  size_t rebuilt_answers_ = 0;
  int64_t first_sequence_ = 0;     // of the frame that follows those
  bool history_was_lost_ = false;  // until a frame has succeeded with that warning
};

}  // namespace bevserve::client
