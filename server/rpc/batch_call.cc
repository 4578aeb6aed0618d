#include <atomic>

#include "kernels/status_macros.h"
#include "server/rpc/calls.h"

namespace bevserve {
namespace {

class BatchCall final : public grpc::ServerUnaryReactor {
 public:
  BatchCall(ServerParts parts, const grpc::CallbackServerContext& context)
      : state_(parts, Method::kInfer, context.deadline()) {}

  void Start(const v1::InferRequest& request, v1::InferResponse& response) {
    status_ = Submit(request, response);
    CountDown();
  }

 private:
  absl::Status Submit(const v1::InferRequest& request, v1::InferResponse& response) {
    BEV_RETURN_IF_ERROR(state_.Open(request.model(), request.outputs()));
    const int most = state_.pipeline().options().queue.frames;
    if (request.frames().empty() || request.frames_size() > most) {
      return Invalid("frames: got ", request.frames_size(), "; a batch has 1 to ", most);
    }
    std::vector<Job> jobs;
    for (const v1::Frame& frame : request.frames()) {
      // Elements of a repeated field stay in place, and each job writes only its own.
      v1::FrameResult& reply = *response.add_results();
      absl::StatusOr<Job> job = state_.MakeJob(frame, state_.started(), reply);
      if (!job.ok()) {
        state_.Answer(job.status(), state_.started(), reply);
        continue;
      }
      job->done = [this, &reply](const absl::StatusOr<FrameResult>& result) {
        state_.Answer(result, state_.started(), reply);
        CountDown();
      };
      jobs.push_back(*std::move(job));
    }
    if (jobs.empty()) return absl::OkStatus();
    unfinished_ += std::ssize(jobs);
    absl::Status admitted = state_.pipeline().TrySubmit(jobs);
    if (!admitted.ok()) unfinished_ = 1;
    return admitted;
  }

  void CountDown() {
    if (--unfinished_ == 0) Finish(ToGrpc(status_));
  }

  void OnCancel() override { state_.Cancel(); }

  void OnDone() override {
    state_.Close(status_);
    delete this;
  }

  CallState state_;
  absl::Status status_;                  // written before Start() counts down
  std::atomic<int64_t> unfinished_ = 1;  // the admitted jobs, and Start() itself
};

}  // namespace

grpc::ServerUnaryReactor* StartBatchCall(ServerParts parts, grpc::CallbackServerContext& context,
                                         const v1::InferRequest& request,
                                         v1::InferResponse& response) {
  auto* call = new BatchCall(parts, context);
  call->Start(request, response);
  return call;
}

}  // namespace bevserve
