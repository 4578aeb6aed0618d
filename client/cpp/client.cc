#include "client/cpp/client.h"

#include <algorithm>

#include "client/cpp/backoff.h"
#include "client/cpp/channel.h"
#include "client/cpp/resuming_stream.h"
#include "kernels/status_macros.h"

namespace bevserve::client {
namespace {

// A server keeps nothing from one call to the next, so any call is safe to repeat.
template <typename Response, typename Attempt>
absl::StatusOr<Response> WithRetries(const ClientOptions& options, Attempt attempt) {
  using Clock = Backoff::Clock;
  const Clock::time_point deadline =
      Clock::now() + std::chrono::duration_cast<Clock::duration>(options.timeout);
  Backoff backoff(options.retries);
  while (true) {
    Response response;
    const Ending ending = attempt(response, deadline);
    if (ending.worth_retrying && backoff.Wait(deadline)) continue;
    BEV_RETURN_IF_ERROR(ending.status);
    return response;
  }
}

}  // namespace

Client::Client(const std::string& target, ClientOptions options)
    : channel_(Channel::Create(target, options)), options_(std::move(options)) {}

absl::StatusOr<v1::InferResponse> Client::Infer(const v1::InferRequest& request) const {
  return WithRetries<v1::InferResponse>(options_, [&](v1::InferResponse& response, auto deadline) {
    Ending ending = channel_->Infer(request, response, deadline);
    ending.worth_retrying |= std::ranges::any_of(response.results(), absl::IsUnavailable, StatusOf);
    return ending;
  });
}

absl::StatusOr<v1::FrameResult> Client::InferFrame(std::string_view model, v1::Frame frame,
                                                   const v1::OutputRequest& output) const {
  return InferFrame(model, std::move(frame), std::span(&output, 1));
}

absl::StatusOr<v1::FrameResult> Client::InferFrame(
    std::string_view model, v1::Frame frame, std::span<const v1::OutputRequest> outputs) const {
  v1::InferRequest request;
  request.set_model(model);
  *request.add_frames() = std::move(frame);
  request.mutable_outputs()->Add(outputs.begin(), outputs.end());
  BEV_ASSIGN_OR_RETURN(v1::InferResponse response, Infer(request));
  if (response.results_size() != 1) {
    return absl::InternalError(absl::StrCat("one frame got ", response.results_size(), " results"));
  }
  BEV_RETURN_IF_ERROR(StatusOf(response.results(0)));
  return std::move(*response.mutable_results(0));
}

std::unique_ptr<Stream> Client::OpenStream(const v1::StreamSettings& settings) const {
  return OpenResumingStream(channel_, settings, options_.retries);
}

absl::StatusOr<v1::ListModelsResponse> Client::ListModels() const {
  return WithRetries<v1::ListModelsResponse>(options_, [&](auto& response, auto deadline) {
    return channel_->ListModels(response, deadline);
  });
}

absl::StatusOr<v1::FrameResult> Exchange(Stream& stream, v1::Frame frame) {
  stream.Write(std::move(frame));
  BEV_ASSIGN_OR_RETURN(std::optional<v1::InferStreamResponse> reply, stream.Read());
  if (!reply) return absl::FailedPreconditionError("the stream is closed");
  BEV_RETURN_IF_ERROR(StatusOf(reply->result()));
  return std::move(*reply->mutable_result());
}

absl::Status StatusOf(const v1::FrameResult& result) {
  return {static_cast<absl::StatusCode>(result.status().code()), result.status().message()};
}

}  // namespace bevserve::client
