#include <deque>
#include <functional>
#include <optional>
#include <utility>

#include "kernels/status_macros.h"
#include "server/core/mutex.h"
#include "server/frontend/rpc/access.h"
#include "server/frontend/rpc/calls.h"
#include "server/frontend/rpc/messages.h"

namespace bevserve {
namespace {

struct StreamLimits {
  // Frames admitted and not yet written back. Replay keeps the lanes busy; a live stream computes
  // one frame while it sends another, and holds nothing older.
  static constexpr int kLosslessWindow = 8;
  static constexpr int kLiveWindow = 2;
  // A stream admits no more frames once it holds this share of the output pool.
  static constexpr int kOutputShare = 8;
  // Reading stops at this many unwritten replies, which bounds the errors of a client that never
  // reads.
  static constexpr size_t kReplies = 256;
  // It also stops while those replies hold this many bytes of ids.
  static constexpr int64_t kIdBytes = kMiB;
};

// Events from gRPC and from the pipeline only change the state and call Pump(), which makes
// whichever gRPC calls the state then allows: one thread at a time, and with no lock held.
//
// The call is  open -> draining -> finishing -> done.
//   open       It reads frames and writes replies.
//   draining   It only answers the frames that it has: the client has ended, an error has, or the
//              server is stopping.
//   finishing  It has called Finish(). A cancelled call comes here at once.
// While it is open, reading is  idle -> waiting for room -> reading -> idle.
// Each frame is  waiting for the queue -> admitted -> ready -> being written -> gone,  and goes
// straight to ready if it is refused or dropped.
class StreamCall final : public Reactor,
                         public WatchedCall,
                         public std::enable_shared_from_this<StreamCall> {
 public:
  StreamCall(NewCall call, Budget::Charge charge)
      : context_(call.context),
        charge_(std::move(charge)),
        state_(call.parts, call.context, call.method, std::move(call.sender)),
        protocol_(std::move(call.protocol)) {}

  void Start() {
    self_ = shared_from_this();
    state_.parts().calls.Add(*this);
    const Update update(*this);
  }

 private:
  struct Reply {
    IncomingFrame& frame() const { return exchange->frames.front(); }

    std::unique_ptr<Exchange> exchange;
    bool admitted = false;
    int64_t leased_bytes = 0;
    MemoryBudget::Charge request_charge;  // until it is ready
    MemoryBudget::Charge id_charge;
    bool ready = false;
  };

  // Holds the lock for one event, and pumps as it ends.
  class ABSL_SCOPED_LOCKABLE Update {
   public:
    explicit Update(StreamCall& call) ABSL_EXCLUSIVE_LOCK_FUNCTION(call.mutex_)
        : call_(call.shared_from_this()) {
      call.mutex_.Lock();
    }
    Update(const Update&) = delete;
    Update& operator=(const Update&) = delete;
    // NOLINTNEXTLINE(bugprone-exception-escape): nor could one pass through gRPC, which calls this
    ~Update() ABSL_UNLOCK_FUNCTION() ABSL_NO_THREAD_SAFETY_ANALYSIS {
      call_->Pump();
      call_->mutex_.Unlock();
    }

   private:
    std::shared_ptr<StreamCall> call_;  // which OnDone() may let go of meanwhile
  };

  void OnReadDone(bool ok) override {
    const Update update(*this);
    reading_ = false;
    if (!ok) {
      reads_ended_ = true;
    } else if (!finished_ && status_.ok()) {
      status_ = Receive();
    }
    room_.reset();
    read_bytes_.Clear();
  }

  void OnWriteDone(bool ok) override {
    const Update update(*this);
    writing_ = false;
    AwaitClient(false);
    write_bytes_.Clear();
    if (!ok) state_.Cancel();
    admitted_ -= replies_.front().admitted ? 1 : 0;
    leased_bytes_ -= replies_.front().leased_bytes;
    id_bytes_ -= replies_.front().id_charge.bytes();
    replies_.pop_front();
  }

  void OnCancel() override {
    const Update update(*this);
    state_.Cancel();
  }

  void OnRoomToRead() {
    const Update update(*this);
    has_room_ = true;
  }

  void OnRoomInQueue() {
    const Update update(*this);
    awaiting_room_ = false;
  }

  void OnFrameDone(Reply& reply, const absl::StatusOr<FrameResult>& result) {
    const Update update(*this);
    Complete(reply, result);
  }

  void Drain() override {
    const Update update(*this);
    if (reads_ended_ || finished_) return;
    status_.Update(absl::UnavailableError(
        "the server is closing this stream; send unanswered frames to a new one"));
  }

  void Retire(const Access& access) override {
    const bool has_access = access.Authorise(state_.credentials()).ok();
    if (const MutexLock lock(mutex_); has_access && !protocol_->may_be_moved()) return;
    Drain();
  }

  void ReleaseRetiredModels() override {
    const MutexLock lock(mutex_);
    protocol_->ReleaseRetiredModels(state_);
  }

  void Abort() override { context_.TryCancel(); }

  void OnDone() override {
    const std::shared_ptr<StreamCall> last = std::move(self_);  // admitted jobs hold others
    {
      const MutexLock lock(mutex_);
      room_.reset();
      state_.Close(status_);
    }
    charge_.Release();
    state_.parts().calls.Remove(*this);
  }

  void Pump() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (std::exchange(pumping_, true)) return;
    while (const std::function<void()> operation = NextOperation()) {
      mutex_.Unlock();
      operation();
      mutex_.Lock();
    }
    pumping_ = false;
  }

  std::function<void()> NextOperation() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (finished_) return nullptr;
    const bool cancelled = state_.cancelled();
    const bool wants_more = !reads_ended_ && status_.ok();
    if (cancelled || (!wants_more && replies_.empty())) {
      if (writing_) return nullptr;
      finished_ = true;
      AwaitClient(true);
      return [this, status = cancelled ? grpc::Status::CANCELLED : ToGrpc(status_, context_)] {
        Finish(status);
      };
    }
    AdmitWaiting();
    if (!writing_ && !replies_.empty() && replies_.front().ready) {
      if (!replies_.front().exchange->WriteReply(write_bytes_).ok()) {
        state_.Cancel();
        return [] {};
      }
      replies_.front().exchange.reset();
      writing_ = true;
      AwaitClient(true);
      return [this, bytes = &write_bytes_] { StartWrite(bytes); };
    }
    if (wants_more && !reading_ && replies_.size() < StreamLimits::kReplies &&
        id_bytes_ < StreamLimits::kIdBytes && (live() || waiting_.empty()) && HasRoomToRead()) {
      reading_ = true;
      return [this, bytes = &read_bytes_] { StartRead(bytes); };
    }
    return nullptr;
  }

  // If not, it has joined the line for room.
  bool HasRoomToRead() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (room_) return has_room_;
    const auto on_room = [weak = weak_from_this()] {
      if (const auto call = weak.lock()) call->OnRoomToRead();
    };
    room_.emplace(
        state_.parts().receiving,
        ReceiveBudget::Request{
            .sender = state_.sender(), .expected_bytes = last_frame_bytes_, .on_room = on_room});
    has_room_ = room_->had_room();
    return has_room_;
  }

  bool live() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return protocol_->is_live(); }

  // An error ends the stream, once the earlier frames are answered.
  absl::Status Receive() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const auto bytes = static_cast<int64_t>(read_bytes_.Length());
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): every read has a reservation
    MemoryBudget::Charge charge = room_->Settle(bytes);
    BEV_ASSIGN_OR_RETURN(std::unique_ptr<Exchange> exchange, protocol_->Read(read_bytes_, state_));
    if (!exchange) return absl::OkStatus();
    last_frame_bytes_ = bytes;
    Reply& reply = replies_.emplace_back(std::move(exchange));
    IncomingFrame& frame = reply.frame();
    reply.request_charge = std::move(charge);
    reply.id_charge = state_.parts().receiving.ChargeForId(frame.id);
    id_bytes_ += reply.id_charge.bytes();
    if (!frame.job.ok()) {
      Complete(reply, frame.job.status());
      return absl::OkStatus();
    }
    if (!waiting_.empty()) DropWaiting(absl::AbortedError("dropped for a newer frame"));
    waiting_.push_back(*std::move(frame.job));
    waiting_reply_ = &reply;
    return absl::OkStatus();
  }

  void AdmitWaiting() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const int window = live() ? StreamLimits::kLiveWindow : StreamLimits::kLosslessWindow;
    const int64_t share =
        state_.parts().pipeline.options().output_bytes / StreamLimits::kOutputShare;
    if (waiting_.empty() || awaiting_room_ || admitted_ >= window || leased_bytes_ >= share) return;

    Reply& reply = *waiting_reply_;
    const int64_t bytes = waiting_.front().frame.reply_bytes();
    waiting_.front().done = [call = shared_from_this(), &reply](const auto& result) {
      call->OnFrameDone(reply, result);
    };
    const auto on_room = [weak = weak_from_this()] {
      if (const auto call = weak.lock()) call->OnRoomInQueue();
    };
    const absl::Status status = state_.parts().pipeline.TrySubmit(
        waiting_, {state_.sender().ForModel(reply.frame().model), nullptr, on_room});
    if (status.ok()) {
      ++admitted_;
      reply.admitted = true;
      reply.leased_bytes = bytes;
      leased_bytes_ += bytes;
    } else if (Is(Failure::kBusy, status)) {
      waiting_.front().done = nullptr;  // or the call would own itself
      awaiting_room_ = true;
    } else {
      DropWaiting(status);
    }
  }

  void DropWaiting(const absl::Status& why) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    Complete(*waiting_reply_, why);
    waiting_.clear();
  }

  void Complete(Reply& reply, const absl::StatusOr<FrameResult>& result) const {
    state_.Answer(*reply.exchange, 0, result);
    reply.request_charge.Release();
    if (!result.ok()) reply.frame().claim.reset();
    reply.ready = true;
  }

  grpc::CallbackServerContext& context_;  // until OnDone()
  Budget::Charge charge_;
  std::shared_ptr<StreamCall> self_;  // from Start() to OnDone()
  Mutex mutex_;
  CallState state_;
  std::unique_ptr<Protocol> protocol_ ABSL_GUARDED_BY(mutex_);
  grpc::ByteBuffer read_bytes_ ABSL_GUARDED_BY(mutex_);                     // gRPC's while reading_
  grpc::ByteBuffer write_bytes_ ABSL_GUARDED_BY(mutex_);                    // gRPC's while writing_
  std::optional<ReceiveBudget::Reservation> room_ ABSL_GUARDED_BY(mutex_);  // for the next message
  int64_t last_frame_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::deque<Reply> replies_ ABSL_GUARDED_BY(mutex_);  // unwritten, in order
  std::vector<Job> waiting_ ABSL_GUARDED_BY(mutex_);   // at most one: the frame not yet admitted
  Reply* waiting_reply_ ABSL_GUARDED_BY(mutex_) = nullptr;
  int admitted_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t leased_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t id_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  bool has_room_ ABSL_GUARDED_BY(mutex_) = false;
  bool reading_ ABSL_GUARDED_BY(mutex_) = false;
  bool reads_ended_ ABSL_GUARDED_BY(mutex_) = false;
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool awaiting_room_ ABSL_GUARDED_BY(mutex_) = false;
  bool pumping_ ABSL_GUARDED_BY(mutex_) = false;
  bool finished_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

Reactor* StartStreamCall(NewCall call, Budget::Charge charge) {
  const auto reactor = std::make_shared<StreamCall>(std::move(call), std::move(charge));
  reactor->Start();
  return reactor.get();
}

}  // namespace bevserve
