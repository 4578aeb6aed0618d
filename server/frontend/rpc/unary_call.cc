#include <atomic>
#include <optional>
#include <vector>

#include "server/frontend/rpc/calls.h"
#include "server/frontend/rpc/messages.h"

namespace bevserve {
namespace {

// The call is  waiting for room -> reading -> waiting for its frames -> finishing -> done.  A call
// that is cancelled or refused passes through the same states, each of which then ends at once. One
// thread at a time moves it on, so it needs no lock.
class UnaryCall final : public Reactor,
                        public WatchedCall,
                        public std::enable_shared_from_this<UnaryCall> {
 public:
  UnaryCall(NewCall call, std::unique_ptr<QueuePlace> place)
      : context_(call.context),
        state_(call.parts, call.context, call.method, std::move(call.sender)),
        protocol_(std::move(call.protocol)),
        place_(std::move(place)) {}

  void Start() {
    self_ = shared_from_this();
    state_.parts().calls.Add(*this);
    const auto on_room = [weak = weak_from_this()] {
      if (const auto call = weak.lock()) call->Read();
    };
    // gRPC starts no operation until the reactor is returned, so OnReadDone() cannot race with
    // this.
    room_.emplace(
        state_.parts().receiving,
        ReceiveBudget::Request{.sender = state_.sender(), .is_unary = true, .on_room = on_room});
    if (room_->had_room()) Read();
  }

 private:
  void Read() {
    if (read_started_.exchange(true)) return;
    AwaitClient(true);
    StartRead(&bytes_);
  }

  void OnReadDone(bool ok) override {
    AwaitClient(false);
    if (ok && room_) request_charge_ = room_->Settle(static_cast<int64_t>(bytes_.Length()));
    room_.reset();
    if (!ok && context_.IsCancelled()) state_.Cancel();
    status_ = ok ? Submit() : absl::CancelledError("the call ended without a whole request");
    place_.reset();
    CountDown();
  }

  absl::Status Submit() {
    state_.RestartClock();
    BEV_ASSIGN_OR_RETURN(exchange_, protocol_->Read(bytes_, state_));
    std::vector<Job> jobs;
    for (size_t i = 0; i < exchange_->frames.size(); ++i) {
      IncomingFrame& frame = exchange_->frames[i];
      id_charges_.push_back(state_.parts().receiving.ChargeForId(frame.id));
      if (!frame.job.ok()) {
        state_.Answer(*exchange_, i, frame.job.status());
        continue;
      }
      frame.job->done = [this, i](const absl::StatusOr<FrameResult>& result) {
        state_.Answer(*exchange_, i, result);
        CountDown();
      };
      jobs.push_back(*std::move(frame.job));
    }
    if (jobs.empty()) return absl::OkStatus();
    unfinished_ += std::ssize(jobs);
    absl::Status admitted =
        state_.parts().pipeline.TrySubmit(jobs, {state_.sender(), place_.get()});
    if (!admitted.ok()) unfinished_ = 1;
    return admitted;
  }

  void CountDown() {
    if (--unfinished_ > 0) return;
    request_charge_.Release();
    if (status_.ok()) status_ = exchange_->WriteReply(bytes_);
    exchange_.reset();
    AwaitClient(true);
    if (!status_.ok()) return Finish(ToGrpc(status_, context_));
    StartWriteAndFinish(&bytes_, {}, grpc::Status::OK);
  }

  void Abort() override { context_.TryCancel(); }

  void OnCancel() override {
    state_.Cancel();
    Read();  // if it still waited for room; the read fails, and that ends the call
  }

  void OnDone() override {
    state_.Close(status_);
    state_.parts().calls.Remove(*this);
    const std::shared_ptr<UnaryCall> last = std::move(self_);
  }

  grpc::CallbackServerContext& context_;
  CallState state_;
  const std::unique_ptr<Protocol> protocol_;
  std::shared_ptr<UnaryCall> self_;  // from Start() to OnDone()
  std::unique_ptr<QueuePlace> place_;
  std::optional<ReceiveBudget::Reservation> room_;
  std::atomic<bool> read_started_ = false;
  MemoryBudget::Charge request_charge_;
  std::vector<MemoryBudget::Charge> id_charges_;
  grpc::ByteBuffer bytes_;  // the request, and then the response
  std::unique_ptr<Exchange> exchange_;
  absl::Status status_;                  // written before OnReadDone() counts down
  std::atomic<int64_t> unfinished_ = 1;  // the admitted jobs, and OnReadDone() itself
};

}  // namespace

Reactor* StartUnaryCall(NewCall call, std::unique_ptr<QueuePlace> place) {
  const auto reactor = std::make_shared<UnaryCall>(std::move(call), std::move(place));
  reactor->Start();
  return reactor.get();
}

}  // namespace bevserve
