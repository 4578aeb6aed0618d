#include "server/frontend/v1/protocols.h"

#include <google/protobuf/util/message_differencer.h>

#include <optional>
#include <utility>

#include "bevserve/v1/service.pb.h"
#include "server/frontend/rpc/call_state.h"
#include "server/frontend/rpc/client_sequence.h"
#include "server/frontend/rpc/messages.h"
#include "server/frontend/v1/reply_writer.h"
#include "server/frontend/v1/request_reader.h"
#include "server/video/stream.h"

namespace bevserve {
namespace {

// No tracker's state is this large. A longer one is cut, so that the tracker refuses it, and the
// sequence need not hold it all meanwhile.
constexpr size_t kMostSavedBytes = kMiB;

std::string SavedStateOf(const v1::Frame& message) {
  return message.tracker_state().substr(0, kMostSavedBytes);
}

// What a batch's or a stream's frames run on.
struct Binding {
  ModelHandle model;
  std::vector<OutputChoice> outputs;
  bool is_sequence = false;
};

// `settings` is an InferRequest or a StreamSettings. A stream is bound again after a reload.
absl::StatusOr<Binding> Bind(const auto& settings, CallState& call) {
  Binding binding;
  BEV_ASSIGN_OR_RETURN(binding.model, call.FindModel(settings.model(), settings.model_hash()));
  const Model& model = *binding.model;
  BEV_ASSIGN_OR_RETURN(binding.outputs, ReadOutputs(ReadOutputRequests(settings.outputs()), model));
  binding.is_sequence = IsSequence(model, binding.outputs);
  return binding;
}

template <typename Response>
class Replies final : public Exchange {
 public:
  Replies(ModelHandle model, Clock::time_point received)
      : model_(std::move(model)), received_(received) {}

  // `result` is the frame's place in the response. A frame `is_alone` in a batch of one.
  void AddFrame(v1::Frame& message, v1::FrameResult& result, const Binding& binding,
                ClientSequence& sequence, RequestReader& reader, const CallState& call,
                bool is_alone = false) {
    results_.push_back(&result);
    result.set_id(std::move(*message.mutable_id()));
    result.set_timestamp_ns(message.timestamp_ns());
    IncomingFrame& frame = frames.emplace_back(received_, model_->name, result.id());
    std::unique_ptr<Turn> turn;
    if (binding.is_sequence) {
      turn =
          sequence.NextTurn(model_, call.sender(), message.reset_history(), SavedStateOf(message));
    } else {
      sequence.SkipTurn();
    }
    absl::StatusOr<Request> request = reader.Read(message, model_);
    if (message.dropped()) request = absl::AbortedError("dropped by the client for a newer frame");
    if (request.ok()) request->stands_alone = is_alone && !message.reset_history();
    frame.job = request.ok() ? call.MakeJob(*request, binding.outputs, std::move(turn), frame)
                             : request.status();
    if (!frame.job.ok() || !message.has_reply_to()) return;
    for (const Output& output : frame.job->frame.outputs) {
      v1::SharedRange& range = *result.add_outputs()->mutable_shared() = message.reply_to();
      range.set_offset(range.offset() + output.offset);
    }
  }

  void SetResult(size_t frame, const absl::StatusOr<FrameResult>& result,
                 double server_seconds) override {
    WriteResult(*model_, result, *results_[frame]);
    if (result.ok()) results_[frame]->set_server_seconds(server_seconds);
  }

  absl::Status WriteReply(grpc::ByteBuffer& bytes) override { return Serialise(response, bytes); }

  Response response;

 private:
  const ModelHandle model_;
  const Clock::time_point received_;
  std::vector<v1::FrameResult*> results_;  // elements of a repeated field stay in place
};

class InferProtocol final : public Protocol {
  absl::StatusOr<std::unique_ptr<Exchange>> Read(grpc::ByteBuffer& bytes,
                                                 CallState& call) override {
    const Clock::time_point received = Clock::now();
    v1::InferRequest request;
    BEV_RETURN_IF_ERROR(Parse(bytes, request));
    BEV_ASSIGN_OR_RETURN(const Binding binding, Bind(request, call));
    const int most = call.parts().pipeline.options().queue.frames;
    if (request.frames().empty() || request.frames_size() > most)
      return Invalid("frames: got ", request.frames_size(), "; a batch has 1 to ", most);
    auto replies = std::make_unique<Replies<v1::InferResponse>>(binding.model, received);
    RequestReader reader(call.parts().regions);
    ClientSequence sequence;
    for (v1::Frame& frame : *request.mutable_frames())
      replies->AddFrame(frame, *replies->response.add_results(), binding, sequence, reader, call,
                        /*is_alone=*/request.frames_size() == 1);
    return replies;
  }
};

class InferStreamProtocol final : public Protocol {
  absl::StatusOr<std::unique_ptr<Exchange>> Read(grpc::ByteBuffer& bytes,
                                                 CallState& call) override {
    v1::InferStreamRequest request;
    BEV_RETURN_IF_ERROR(Parse(bytes, request));
    BEV_RETURN_IF_ERROR(ReadSettings(request, call));
    ReleaseRetiredModels(call);
    if (!binding_.model) {
      BEV_ASSIGN_OR_RETURN(binding_, Within("settings.", Bind(settings_, call)));
      is_sequence_ = binding_.is_sequence;
    }
    if (!request.has_frame()) return nullptr;
    auto reply = std::make_unique<Replies<v1::InferStreamResponse>>(binding_.model, Clock::now());
    reply->response.set_sequence(frames_++);
    reply->AddFrame(*request.mutable_frame(), *reply->response.mutable_result(), binding_,
                    sequence_, reader_, call);
    return reply;
  }

  bool is_live() const override { return settings_.mode() == v1::STREAM_MODE_LIVE; }

  bool may_be_moved() const override { return !is_sequence_ && !reader_.has_had_video(); }

  void ReleaseRetiredModels(const CallState& call) override {
    if (call.parts().models.Offers(binding_.model)) return;
    binding_ = {};
    sequence_.ReleaseIfRetired(call.parts().models);
  }

  absl::Status ReadSettings(v1::InferStreamRequest& request, const CallState& call) {
    // The stream keeps its settings, and fields that it does not know could be megabytes.
    if (request.has_settings()) request.mutable_settings()->DiscardUnknownFields();
    const v1::StreamSettings& sent = request.settings();
    if (std::exchange(opened_, true)) {
      const bool same = !request.has_settings() ||
                        google::protobuf::util::MessageDifferencer::Equals(sent, settings_);
      return same ? absl::OkStatus() : Invalid("settings: they cannot change; open another stream");
    }
    if (!request.has_settings()) return Invalid("settings: the first message must have them");
    if (!v1::StreamMode_IsValid(sent.mode()))
      return Invalid("settings.mode: got ", sent.mode(), "; give LOSSLESS or LIVE");
    settings_ = sent;
    reader_ =
        RequestReader(call.parts().regions,
                      std::make_shared<VideoStream>(call.parts().pipeline.video(), call.sender()));
    return absl::OkStatus();
  }

  bool opened_ = false;
  v1::StreamSettings settings_;
  Binding binding_;
  ClientSequence sequence_;
  bool is_sequence_ = false;  // under its last binding
  RequestReader reader_;
  int64_t frames_ = 0;
};

}  // namespace

std::unique_ptr<Protocol> NewInferProtocol() { return std::make_unique<InferProtocol>(); }

std::unique_ptr<Protocol> NewInferStreamProtocol() {
  return std::make_unique<InferStreamProtocol>();
}

}  // namespace bevserve
