#include "server/frontend/rpc/call_state.h"

#include <spdlog/spdlog.h>

#include "common/quote.h"
#include "kernels/status_macros.h"
#include "server/frontend/rpc/messages.h"
#include "server/frontend/shared_memory/regions.h"
#include "server/validation/validate.h"
#include "server/video/stream.h"

namespace bevserve {
namespace {

// gRPC gives "no deadline" as the system clock's maximum.
Clock::time_point ToSteady(std::chrono::system_clock::time_point deadline) {
  if (deadline == std::chrono::system_clock::time_point::max()) return Clock::time_point::max();
  return Clock::now() + (deadline - std::chrono::system_clock::now());
}

// A client's mistakes and overload are in the metrics; logging each would let one client fill the
// log.
spdlog::level::level_enum LevelFor(const absl::Status& status) {
  return absl::IsInternal(status) ? spdlog::level::err : spdlog::level::debug;
}

std::string InTrace(const std::string& id) { return id.empty() ? "" : " in trace " + id; }

}  // namespace

CallState::CallState(const ServerParts& parts, const grpc::CallbackServerContext& context,
                     Method method, Sender sender)
    : parts_(parts),
      method_(method),
      sender_(std::move(sender)),
      credentials_(HeaderOf(context, "authorization")),
      deadline_(ToSteady(context.deadline())) {
  parts_.metrics.CountOpenCall(method_, 1);
  if (parts_.tracer != nullptr)
    trace_ = TraceContext::From(HeaderOf(context, "traceparent"), HeaderOf(context, "tracestate"));
}

absl::StatusOr<ModelHandle> CallState::FindModel(std::string_view name, std::string_view hash) {
  BEV_ASSIGN_OR_RETURN(ModelHandle model, Within("model: ", parts_.models.Find(name)));
  model_ = model->name;
  if (hash.empty() || hash == model->hash) return model;
  return absl::FailedPreconditionError(absl::StrCat(
      "model_hash: got ", Quote(hash), ", but the server's ", model->name, " has ", model->hash));
}

absl::StatusOr<Job> CallState::MakeJob(const Request& request,
                                       const std::vector<OutputChoice>& outputs,
                                       std::unique_ptr<Turn> turn, IncomingFrame& frame) const {
  Job job{.received = frame.received,
          .deadline = deadline_,
          .cancelled = cancelled_,
          .turn = std::move(turn),
          .load_turn = request.video};
  BEV_ASSIGN_OR_RETURN(job.frame, Validate(request, outputs));
  BEV_RETURN_IF_ERROR(parts_.pipeline.Prepare(job));
  if (parts_.regions != nullptr) {
    BEV_ASSIGN_OR_RETURN(frame.claim,
                         parts_.regions->claims().TryClaim(request, job.frame.reply_bytes()));
  }
  return job;
}

void CallState::Answer(Exchange& exchange, size_t index,
                       const absl::StatusOr<FrameResult>& result) const {
  const IncomingFrame& frame = exchange.frames[index];
  const double seconds = SecondsSince(frame.received);
  exchange.SetResult(index, result, seconds);
  parts_.metrics.RecordFrame(frame.model, result, seconds);
  std::string trace_id;
  if (parts_.tracer != nullptr)
    trace_id =
        parts_.tracer->Record(trace_, {method_, frame.model, frame.id, frame.received, result});
  if (const auto level = LevelFor(result.status()); spdlog::should_log(level)) {
    spdlog::log(level, "frame {} of {}{} after {:.3f} ms: {}", Quote(frame.id), frame.model,
                InTrace(trace_id), 1e3 * seconds, result.status().ToString());
  }
}

void CallState::Close(const absl::Status& status) const {
  absl::StatusCode code = status.code();
  if (cancelled() && (status.ok() || absl::IsCancelled(status))) {
    // A client's timer fires a little before ours, which started when the call arrived.
    const bool late = deadline_ - Clock::now() < std::chrono::milliseconds(2);
    code = late ? absl::StatusCode::kDeadlineExceeded : absl::StatusCode::kCancelled;
  }
  parts_.metrics.RecordCall(method_, model_, code, SecondsSince(started_));
  parts_.metrics.CountOpenCall(method_, -1);
  if (const auto level = LevelFor(status); !status.ok() && spdlog::should_log(level))
    spdlog::log(level, "call{} failed: {}", InTrace(trace_.TraceId()), status.ToString());
}

}  // namespace bevserve
