#include "client/cpp/client.h"

#include <grpcpp/grpcpp.h>

#include <mutex>

#include "bevserve/v1/service.grpc.pb.h"
#include "kernels/status_macros.h"
#include "proto/transport.h"

namespace bevserve::client {
namespace {

using Stub = v1::BevService::Stub;

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

template <typename Request, typename Response>
absl::StatusOr<Response> Call(Stub& stub,
                              grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                           Response*),
                              const Request& request, const ClientOptions& options) {
  using std::chrono::system_clock;
  grpc::ClientContext context;
  context.set_deadline(system_clock::now() +
                       std::chrono::duration_cast<system_clock::duration>(options.timeout));
  Response response;
  BEV_RETURN_IF_ERROR(FromGrpc((stub.*method)(&context, request, &response)));
  return response;
}

class GrpcStream final : public Stream {
 public:
  GrpcStream(Stub& stub, const v1::StreamSettings& settings) : call_(stub.InferStream(&context_)) {
    v1::InferStreamRequest first;
    *first.mutable_settings() = settings;
    call_->Write(first);
  }

  ~GrpcStream() override {
    if (ended_) return;
    context_.TryCancel();
    static_cast<void>(call_->Finish());
  }

  bool Write(v1::Frame frame) override {
    v1::InferStreamRequest request;
    *request.mutable_frame() = std::move(frame);
    const std::scoped_lock lock(writing_);
    return !closed_ && call_->Write(request);
  }

  void Close() override {
    const std::scoped_lock lock(writing_);
    if (!std::exchange(closed_, true)) call_->WritesDone();
  }

  absl::StatusOr<std::optional<v1::InferStreamResponse>> Read() override {
    if (!ended_) {
      v1::InferStreamResponse response;
      if (call_->Read(&response)) return response;
      const std::scoped_lock lock(writing_);
      closed_ = ended_ = true;
      status_ = FromGrpc(call_->Finish());
    }
    BEV_RETURN_IF_ERROR(status_);
    return std::nullopt;
  }

 private:
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::InferStreamRequest, v1::InferStreamResponse>> call_;
  std::mutex writing_;   // gRPC allows no write beside or after Finish()
  bool closed_ = false;  // guarded by writing_
  bool ended_ = false;   // the reader's, like status_
  absl::Status status_;
};

}  // namespace

struct Client::Connection {
  std::unique_ptr<Stub> stub;
};

Client::Client(const std::string& target, ClientOptions options)
    : connection_(std::make_shared<Connection>()), options_(options) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  // Or all Clients of one target in a process would share one socket.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  for (const auto& [name, value] : kTransportTuning) arguments.SetInt(name, value);
  connection_->stub = v1::BevService::NewStub(
      grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments));
}

absl::StatusOr<v1::InferResponse> Client::Infer(const v1::InferRequest& request) const {
  return Call(*connection_->stub, &Stub::Infer, request, options_);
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
  return std::make_unique<GrpcStream>(*connection_->stub, settings);
}

absl::StatusOr<v1::ListModelsResponse> Client::ListModels() const {
  return Call(*connection_->stub, &Stub::ListModels, v1::ListModelsRequest(), options_);
}

absl::Status StatusOf(const v1::FrameResult& result) {
  return {static_cast<absl::StatusCode>(result.status().code()), result.status().message()};
}

}  // namespace bevserve::client
