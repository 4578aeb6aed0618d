#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/frontend/rpc/protocol.h"
#include "server/frontend/rpc/server_parts.h"
#include "server/validation/outputs.h"

namespace grpc {
class CallbackServerContext;
}

namespace bevserve {

// What all inference calls have in common, whatever their protocol: making a request into a job,
// and counting and logging what becomes of it. FindModel() is for one thread at a time, and the
// rest for any.
class CallState {
 public:
  CallState(const ServerParts& parts, const grpc::CallbackServerContext& context, Method method,
            Sender sender);

  // The call is counted under the last model that it found. An empty `hash` matches any.
  absl::StatusOr<ModelHandle> FindModel(std::string_view name, std::string_view hash);

  // `turn` is null unless the frame keeps history. Sets the frame's claim.
  absl::StatusOr<Job> MakeJob(const Request& request, const std::vector<OutputChoice>& outputs,
                              std::unique_ptr<Turn> turn, IncomingFrame& frame) const;

  // Gives one of the exchange's frames its result, and counts, traces and logs it.
  void Answer(Exchange& exchange, size_t index, const absl::StatusOr<FrameResult>& result) const;

  // Keeps the call's queued jobs from running.
  void Cancel() { *cancelled_ = true; }
  bool cancelled() const { return *cancelled_; }

  // Counts and logs the call, which the server finished with `status`.
  void Close(const absl::Status& status) const;

  const ServerParts& parts() const { return parts_; }
  const Sender& sender() const { return sender_; }
  // The call's `authorization` header, which is a secret.
  const std::string& credentials() const { return credentials_; }

  // Restarts the clock that Close() reads, now that the whole request is here.
  void RestartClock() { started_ = Clock::now(); }

 private:
  const ServerParts parts_;  // a copy, since a cancelled call's jobs can outlast the server
  const Method method_;
  const Sender sender_;
  const std::string credentials_;
  Clock::time_point started_ = Clock::now();
  const Clock::time_point deadline_;
  const std::shared_ptr<std::atomic<bool>> cancelled_ = std::make_shared<std::atomic<bool>>(false);
  TraceContext trace_;  // empty unless tracing is on
  std::string model_;
};

}  // namespace bevserve
