#include "client/cpp/stream_history.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cpp/shared_memory.h"

namespace bevserve::client {

void StreamHistory::Record(v1::Frame frame, int64_t sequence, const std::optional<v1::Rig>& rig,
                           v1::FrameResult& result) {
  for (const std::string* state : {&frame.tracker_state(), &result.tracker_state()}) {
    if (!state->empty()) tracker_.set_tracker_state(*state);
  }
  // A reset on a frame that failed has yet to show in any state.
  const bool has_new_state = !frame.tracker_state().empty();
  tracker_.set_reset_history(
      !tracker_.tracker_state().empty() && result.tracker_state().empty() &&
      (frame.reset_history() || (tracker_.reset_history() && !has_new_state)));
  if (frame.reset_history()) {  // which counts even if the frame failed
    has_history_ = false;
    entries_.clear();
    history_was_lost_ = false;
  }
  if (result.status().code() != 0) {
    if (entries_.empty() || !entries_.back().succeeded) return;
    entries_.push_back({.sequence = sequence});
    entries_.back().frame.set_history_only(true);
    return;
  }
  if (!result.has_history() || !rig) return;
  has_history_ = true;
  for (v1::EarlierFrame& earlier : *result.mutable_history()->mutable_frames()) {
    if (!earlier.missing()) earlier.set_sequence(SequenceInStream(earlier.sequence()));
  }
  if (std::exchange(history_was_lost_, false)) {
    v1::Warning& warning = *result.add_warnings();
    warning.set_code(v1::WARNING_CODE_HISTORY_RESET);
    warning.set_message("the stream reconnected, and only a lossless stream rebuilds its history");
  }
  if (keep_frames_) Keep(std::move(frame), sequence, *rig, result.history().frames_to_rebuild());
}

std::vector<v1::Frame> StreamHistory::StartCall(int64_t next_sequence) {
  first_sequence_ = next_sequence;
  rebuilt_answers_ = 0;
  rebuilt_sequences_.clear();
  history_was_lost_ = has_history_ && !keep_frames_;
  std::vector<v1::Frame> frames;
  for (const Entry& entry : entries_) {
    frames.push_back(entry.frame);
    rebuilt_sequences_.push_back(entry.sequence);
  }
  return frames;
}

absl::Status StreamHistory::RecordRebuilt(const v1::FrameResult& result) {
  const Entry& entry = entries_[rebuilt_answers_++];
  const auto code = static_cast<absl::StatusCode>(result.status().code());
  if (!entry.succeeded || code == absl::StatusCode::kOk) return absl::OkStatus();
  // Another replica, or this one a little later, may have room.
  return {code == absl::StatusCode::kResourceExhausted ? absl::StatusCode::kUnavailable : code,
          absl::StrCat("the history could not be rebuilt from frame ", entry.sequence, ": ",
                       result.status().message())};
}

void StreamHistory::Keep(v1::Frame frame, int64_t sequence, const v1::Rig& rig,
                         int frames_to_rebuild) {
  *frame.mutable_rig() = rig;
  frame.set_history_only(true);
  frame.clear_reply_to();
  // The caller may overwrite its shared memory as soon as it has this frame's answer.
  for (v1::Tensor& input : *frame.mutable_inputs()) SharedMemory::CopyOut(input);
  entries_.push_back({.frame = std::move(frame), .sequence = sequence, .succeeded = true});

  int64_t spare = std::ranges::count(entries_, true, &Entry::succeeded) - frames_to_rebuild;
  while (!entries_.empty() && (spare > 0 || !entries_.front().succeeded)) {
    if (entries_.front().succeeded) --spare;
    entries_.pop_front();
  }
}

int64_t StreamHistory::SequenceInStream(int64_t position_in_call) const {
  const int64_t rebuilt = std::ssize(rebuilt_sequences_);
  if (position_in_call >= 0 && position_in_call < rebuilt)
    return rebuilt_sequences_[position_in_call];
  return first_sequence_ + position_in_call - rebuilt;
}

}  // namespace bevserve::client
