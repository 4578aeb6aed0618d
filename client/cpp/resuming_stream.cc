#include "client/cpp/resuming_stream.h"

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "client/cpp/backoff.h"
#include "client/cpp/kept_video.h"
#include "client/cpp/live_window.h"
#include "client/cpp/stream_history.h"
#include "kernels/status_macros.h"

namespace bevserve::client {
namespace {

// Between calls, Write() takes this many frames, so that a thread that also reads gets to Read().
constexpr size_t kFramesBetweenCalls = 64;
// A live stream's Write() waits only behind this many, of which all but a few have been dropped.
constexpr size_t kLiveBacklog = 4096;
// A frame this small, as in shared memory, fits any flow-control window.
constexpr size_t kSmallFrameBytes = 16 << 10;
// A call that lasted this long was a success, even if nothing was sent on it.
constexpr std::chrono::seconds kSettled{1};

// Leaves what applies on receipt, and what the answer repeats.
void Drop(v1::Frame& frame) {
  frame.set_dropped(true);
  frame.clear_inputs();
  frame.clear_ego_motion();
  frame.clear_reply_to();
}

// Each call has a thread that sends. If the reader sent the backlog itself, it and the server could
// each wait for the other to read.
class ResumingStream final : public Stream {
 public:
  ResumingStream(std::shared_ptr<const Channel> channel, v1::StreamSettings settings, int retries)
      : channel_(std::move(channel)),
        settings_(std::move(settings)),
        trace_(channel_->TraceHeaders()),
        backoff_(retries),
        history_(/*keep_frames=*/retries > 0 && !is_live()) {
    StartCall();
  }

  ~ResumingStream() override {
    if (!call_) return;
    call_->Cancel();
    EndCall();
  }

  bool Write(v1::Frame frame) override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] {
      if (is_live()) return closed_ || unanswered_.size() < kLiveBacklog;
      return closed_ ||
             (sending_ ? sent_ == unanswered_.size() : unanswered_.size() < kFramesBetweenCalls);
    });
    if (closed_) return false;
    video_.Add(written_++, frame);
    // The server is reading if it has answered everything, so this need not wake the sender.
    const bool direct =
        sending_ && !writing_ && unanswered_.empty() &&
        frame.ByteSizeLong() + video_.EarlierFor(written_ - 1, frame).bytes <= kSmallFrameBytes;
    if (is_live()) DropBeyondWindow();
    unanswered_.push_back(std::move(frame));
    if (direct) TransmitNext(lock);
    if (!direct || !sending_ || closed_ || sent_ < unanswered_.size()) changed_.notify_all();
    return true;
  }

  void Close() override {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    changed_.notify_all();
  }

  absl::StatusOr<std::optional<v1::InferStreamResponse>> Read() override {
    while (call_) {
      v1::InferStreamResponse response;
      if (!call_->Read(response)) {
        Resume(EndCall());
        continue;
      }
      // That frame found its server's GPU dead. Another server can answer it.
      const absl::Status status = StatusOf(response.result());
      if (absl::IsUnavailable(status) && !backoff_.spent()) {
        LeaveCall(status);
        continue;
      }
      if (TakeRebuildingFrame()) {
        if (const absl::Status rebuilt = history_.RecordRebuilt(response.result()); !rebuilt.ok())
          LeaveCall(rebuilt);
        continue;
      }
      BEV_ASSIGN_OR_RETURN(v1::Frame frame, TakeAnsweredFrame(*response.mutable_result()));
      history_.Record(std::move(frame), answered_, rig_, *response.mutable_result());
      response.set_sequence(answered_++);
      backoff_.Reset();
      const std::scoped_lock lock(mutex_);
      video_.Release(history_.oldest_sequence().value_or(answered_));
      return response;
    }
    BEV_RETURN_IF_ERROR(status_);
    return std::nullopt;
  }

 private:
  bool is_live() const { return settings_.mode() == v1::STREAM_MODE_LIVE; }

  void StartCall() {
    absl::StatusOr<std::unique_ptr<StreamCall>> call = channel_->OpenStream(trace_);
    if (!call.ok()) return End(call.status());
    call_ = *std::move(call);
    call_started_ = std::chrono::steady_clock::now();
    std::vector<v1::Frame> earlier = history_.StartCall(answered_);
    const std::scoped_lock lock(mutex_);
    unanswered_.insert(unanswered_.begin(), std::move_iterator(earlier.begin()),
                       std::move_iterator(earlier.end()));
    for (size_t i = 0; is_live() && i + 1 < unanswered_.size(); ++i) Drop(unanswered_[i]);
    tracker_ = history_.tracker();
    under_way_.clear();
    video_.StartCall();
    transmitted_ = 0;
    rebuilding_ = earlier.size();
    sent_ = 0;
    sending_ = true;
    writing_ = true;  // the settings
    first_ = true;
    sender_ = std::thread([this] { Send(); });
  }

  Ending EndCall() {
    StopSending();
    sender_.join();
    {
      const std::scoped_lock lock(mutex_);
      unanswered_.erase(unanswered_.begin(), unanswered_.begin() + std::exchange(rebuilding_, 0));
      changed_.notify_all();
    }
    return std::exchange(call_, nullptr)->Finish();
  }

  void LeaveCall(const absl::Status& why) {
    call_->Cancel();
    EndCall();
    Resume({why, /*worth_retrying=*/absl::IsUnavailable(why)});
  }

  void StopSending() {
    const std::scoped_lock lock(mutex_);
    sending_ = false;
    changed_.notify_all();
  }

  void End(absl::Status status) {
    status_ = std::move(status);
    Close();
  }

  void Resume(const Ending& ending) {
    std::unique_lock lock(mutex_);
    const bool complete = closed_ && unanswered_.empty();
    const bool idle = unanswered_.empty();
    lock.unlock();
    if (complete && (ending.status.ok() || ending.worth_retrying)) return End(absl::OkStatus());
    if (ending.status.ok()) return End(absl::InternalError("the server ended the stream early"));
    if (idle && std::chrono::steady_clock::now() - call_started_ > kSettled) backoff_.Reset();
    if (!ending.worth_retrying || !backoff_.Wait()) return End(ending.status);
    StartCall();
  }

  // False if the oldest unanswered frame is the caller's, rather than one that rebuilds history.
  bool TakeRebuildingFrame() {
    const std::scoped_lock lock(mutex_);
    if (rebuilding_ == 0 || sent_ == 0) return false;
    unanswered_.pop_front();
    --rebuilding_;
    --sent_;
    return true;
  }

  absl::StatusOr<v1::Frame> TakeAnsweredFrame(v1::FrameResult& result) {
    const std::scoped_lock lock(mutex_);
    if (sent_ == 0) return absl::InternalError("the server answered a frame that was not sent");
    v1::Frame frame = std::move(unanswered_.front());
    if (frame.has_rig()) rig_ = std::move(*frame.mutable_rig());
    unanswered_.pop_front();
    --sent_;
    if (is_live() && !frame.dropped()) {
      const std::chrono::duration<double> time =
          std::chrono::steady_clock::now() - under_way_.front().sent;
      if (result.status().code() == 0) {
        window_.NoteAnswer(time.count(), under_way_.front().count);
        speed_.NoteAnswer(time.count() - result.server_seconds(), under_way_.front().bytes);
      }
      under_way_.pop_front();
    }
    if (const auto skipped = skipped_.extract(answered_))
      *result.mutable_status() = skipped.mapped();
    if (!sending_ || is_live()) changed_.notify_all();
    return frame;
  }

  void Transmit(const v1::InferStreamRequest& request, std::unique_lock<std::mutex>& lock) {
    writing_ = true;
    lock.unlock();
    const bool written = call_->Write(request);
    lock.lock();
    writing_ = false;
    if (!written) sending_ = false;
  }

  void TransmitNext(std::unique_lock<std::mutex>& lock) {
    const int64_t sequence = history_.SequenceInStream(transmitted_++);
    if (is_live()) SkipIfTooFarBehind(sequence, unanswered_[sent_]);
    v1::InferStreamRequest request;
    v1::Frame& frame = *request.mutable_frame() = unanswered_[sent_++];
    video_.Prepend(sequence, frame);
    const bool first = sent_ > rebuilding_ && std::exchange(first_, false);
    if (first && rig_ && !frame.has_rig()) *frame.mutable_rig() = *rig_;
    if (first && frame.tracker_state().empty()) frame.MergeFrom(tracker_);
    if (is_live() && !frame.dropped()) {
      under_way_.push_back({std::chrono::steady_clock::now(),
                            static_cast<int>(under_way_.size()) + 1, request.ByteSizeLong()});
    }
    Transmit(request, lock);
  }

  // A frame that has a key frame always goes, since no later one is sure to be smaller.
  void SkipIfTooFarBehind(int64_t sequence, v1::Frame& frame) {
    const KeptVideo::Earlier earlier = video_.EarlierFor(sequence, frame);
    if (earlier.cameras.empty() || earlier.has_own_key_frame ||
        !speed_.IsTooSlowFor(frame.ByteSizeLong() + earlier.bytes)) {
      return;
    }
    Drop(frame);
    v1::FrameStatus& status = skipped_[sequence];
    status.set_code(static_cast<int>(absl::StatusCode::kAborted));
    status.set_message("the link is too slow for this video, so the stream skips to a key frame");
    status.mutable_needs_key_frame()->Add(earlier.cameras.begin(), earlier.cameras.end());
  }

  // A newer frame replaces any that would have to wait for an answer.
  void DropBeyondWindow() {
    int64_t room = sending_ ? window_.size() - std::ssize(under_way_) : 0;
    for (size_t i = sent_; i < unanswered_.size(); ++i) {
      if (!unanswered_[i].dropped() && room-- <= 0) Drop(unanswered_[i]);
    }
  }

  bool MaySendNext() const {
    return sent_ < unanswered_.size() &&
           (unanswered_[sent_].dropped() || std::ssize(under_way_) < window_.size());
  }

  // It outlasts any direct write, so that the call does too.
  void Send() {
    v1::InferStreamRequest opening;
    *opening.mutable_settings() = settings_;
    std::unique_lock lock(mutex_);
    Transmit(opening, lock);
    while (true) {
      changed_.wait(lock, [&] {
        return !writing_ &&
               (!sending_ || MaySendNext() || (closed_ && sent_ == unanswered_.size()));
      });
      changed_.notify_all();  // a blocked Write() looks again once the lock is free
      if (!sending_) return;
      if (sent_ == unanswered_.size()) break;
      TransmitNext(lock);
    }
    lock.unlock();
    call_->WritesDone();
  }

  const std::shared_ptr<const Channel> channel_;
  const v1::StreamSettings settings_;
  const Channel::Headers trace_;  // for every call

  // The reader's. The sender uses the call, which changes only while there is no sender.
  std::unique_ptr<StreamCall> call_;  // null once the stream has ended
  std::chrono::steady_clock::time_point call_started_;
  std::thread sender_;
  Backoff backoff_;
  StreamHistory history_;
  int64_t answered_ = 0;
  absl::Status status_;

  std::mutex mutex_;  // guards all below
  std::condition_variable changed_;
  std::deque<v1::Frame> unanswered_;
  size_t rebuilding_ = 0;    // of those, how many at the front only rebuild this call's history
  size_t sent_ = 0;          // of those, on this call
  int64_t written_ = 0;      // frames, by the caller
  int64_t transmitted_ = 0;  // frames, on this call
  KeptVideo video_;
  // In force after the last frame that was answered. Only the reader changes it, so the reader may
  // look at it without the lock.
  std::optional<v1::Rig> rig_;
  v1::Frame tracker_;  // from StreamHistory::tracker(), as this call started
  // For a live stream: each frame that has been sent with its inputs, and has no answer.
  struct UnderWay {
    std::chrono::steady_clock::time_point sent;
    int count = 0;  // of such frames, once it was sent
    size_t bytes = 0;
  };
  std::deque<UnderWay> under_way_;
  LiveWindow window_;
  LinkSpeed speed_;
  std::map<int64_t, v1::FrameStatus> skipped_;  // the answers to such frames, by sequence
  bool first_ = false;  // none of the caller's frames has been sent on this call
  bool sending_ = false;
  bool writing_ = false;  // a thread is in the call's Write()
  bool closed_ = false;
};

}  // namespace

std::unique_ptr<Stream> OpenResumingStream(std::shared_ptr<const Channel> channel,
                                           const v1::StreamSettings& settings, int retries) {
  return std::make_unique<ResumingStream>(std::move(channel), settings, retries);
}

}  // namespace bevserve::client
