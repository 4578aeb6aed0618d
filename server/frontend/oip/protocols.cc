#include "server/frontend/oip/protocols.h"

#include <utility>

#include "kernels/status_macros.h"
#include "server/frontend/oip/names.h"
#include "server/frontend/oip/reply_writer.h"
#include "server/frontend/oip/request_reader.h"
#include "server/frontend/rpc/call_state.h"
#include "server/frontend/rpc/messages.h"

namespace bevserve::oip {
namespace {

// A request is one frame.
class Reply final : public Exchange {
 public:
  explicit Reply(bool is_on_stream) : is_on_stream_(is_on_stream) {
    frames.emplace_back(Clock::now());
    // Triton's clients wait for this on a stream, where its models may answer a request many times.
    if (is_on_stream) (*head_.mutable_parameters())["triton_final_response"].set_bool_param(true);
  }

  void Read(ReceivedRequest request, CallState& call, SequenceTable& sequences) {
    head_.set_id(std::move(*request.message.mutable_id()));
    head_.set_model_version(kVersion);
    frames[0].id = head_.id();
    frames[0].job = MakeJob(request, call, sequences);
  }

  void SetResult(size_t /*frame*/, const absl::StatusOr<FrameResult>& result,
                 double server_seconds) override {
    if (result.ok()) {
      response_ = WriteResponse(head_, *model_, *result, server_seconds);
    } else {
      response_ = result.status();
    }
  }

  absl::Status WriteReply(grpc::ByteBuffer& bytes) override {
    using StreamResponse = inference::ModelStreamInferResponse;
    if (!is_on_stream_)
      return response_.ok() ? ToByteBuffer(*response_, bytes) : response_.status();
    if (!response_.ok()) {
      StreamResponse failure;
      failure.set_error_message(
          response_.status().ToString(absl::StatusToStringMode::kWithNoExtraData));
      *failure.mutable_infer_response() = head_;
      return Serialise(failure, bytes);
    }
    absl::Cord wrapped;
    AppendField(StreamResponse::kInferResponseFieldNumber, *response_, wrapped);
    return ToByteBuffer(wrapped, bytes);
  }

 private:
  absl::StatusOr<Job> MakeJob(const ReceivedRequest& received, CallState& call,
                              SequenceTable& sequences) {
    BEV_ASSIGN_OR_RETURN(const SequenceParameters place, ReadSequenceParameters(received.message));
    BEV_ASSIGN_OR_RETURN(const std::string hash, ReadModelHash(received.message));
    BEV_ASSIGN_OR_RETURN(model_, call.FindModel(received.message.model_name(), hash));
    head_.set_model_name(frames[0].model = model_->name);

    // A frame that fails from here on has had its turn, so the next one warns of the gap.
    std::unique_ptr<Turn> turn;
    if (model_->has_state()) {
      BEV_ASSIGN_OR_RETURN(turn, sequences.NextTurn(model_, call, place));
      sequence_ = turn->sequence().shared_from_this();
    }
    BEV_RETURN_IF_ERROR(CheckVersion(received.message.model_version()));
    BEV_ASSIGN_OR_RETURN(const Parameters parameters, ReadParameters(received.message));
    BEV_ASSIGN_OR_RETURN(const std::vector<OutputChoice> outputs,
                         ReadOutputs(parameters.outputs, *model_));
    if (!IsSequence(*model_, outputs)) turn.reset();
    BEV_ASSIGN_OR_RETURN(Request request, ReadRequest(received, parameters, model_));
    request.stands_alone = !is_on_stream_ && place.id.empty() && !place.resets_history;
    return call.MakeJob(request, outputs, std::move(turn), frames[0]);
  }

  const bool is_on_stream_;
  ModelHandle model_;
  std::shared_ptr<const Sequence> sequence_;  // so that it does not expire during a slow frame
  inference::ModelInferResponse head_;        // what the response repeats of the request
  absl::StatusOr<absl::Cord> response_;
};

class ModelInferProtocol final : public Protocol {
 public:
  explicit ModelInferProtocol(SequenceTable& sequences) : sequences_(sequences) {}

 private:
  absl::StatusOr<std::unique_ptr<Exchange>> Read(grpc::ByteBuffer& bytes,
                                                 CallState& call) override {
    auto reply = std::make_unique<Reply>(/*is_on_stream=*/false);
    BEV_ASSIGN_OR_RETURN(ReceivedRequest request, ParseRequest(bytes));
    reply->Read(std::move(request), call, sequences_);
    return reply;
  }

  SequenceTable& sequences_;
};

// No request's error ends the stream.
class ModelStreamInferProtocol final : public Protocol {
 public:
  explicit ModelStreamInferProtocol(Budget& sequence_places)
      : sequences_(sequence_places, /*is_of_stream=*/true) {}

 private:
  absl::StatusOr<std::unique_ptr<Exchange>> Read(grpc::ByteBuffer& bytes,
                                                 CallState& call) override {
    auto reply = std::make_unique<Reply>(/*is_on_stream=*/true);
    if (absl::StatusOr<ReceivedRequest> request = ParseRequest(bytes); request.ok()) {
      reply->Read(*std::move(request), call, sequences_);
    } else {
      reply->frames[0].job = request.status();
    }
    return reply;
  }

  void ReleaseRetiredModels(const CallState& call) override {
    sequences_.ReleaseRetiredModels(call.parts().models);
  }

  SequenceTable sequences_;
};

}  // namespace

std::unique_ptr<Protocol> NewModelInferProtocol(SequenceTable& sequences) {
  return std::make_unique<ModelInferProtocol>(sequences);
}

std::unique_ptr<Protocol> NewModelStreamInferProtocol(Budget& sequence_places) {
  return std::make_unique<ModelStreamInferProtocol>(sequence_places);
}

}  // namespace bevserve::oip
