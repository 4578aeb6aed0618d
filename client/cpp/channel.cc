#include "client/cpp/channel.h"

#include <grpcpp/grpcpp.h>

#include "absl/strings/ascii.h"
#include "bevserve/v1/service.grpc.pb.h"
#include "client/cpp/target.h"
#include "common/quote.h"
#include "common/read_file.h"
#include "common/tls_exit.h"
#include "common/tokens.h"
#include "proto/transport.h"

namespace bevserve::client {
namespace {

// Any name that a model can have is. The server explains what is wrong with the others.
bool IsHeaderText(std::string_view name) {
  constexpr size_t kLongestName = 64;
  return name.size() <= kLongestName && std::ranges::all_of(name, absl::ascii_isgraph);
}

namespace tls = grpc::experimental;
using Stub = v1::BevService::Stub;

constexpr unsigned kRereadSeconds = 1;
constexpr int kPingTimeoutMs = 20000;

Ending EndingOf(const grpc::Status& status, const grpc::ClientContext& context) {
  const absl::Status ours(static_cast<absl::StatusCode>(status.error_code()),
                          status.error_message());
  // CANCELLED is the server's doing: gRPC gives it to a call that arrives as the server stops.
  return {ours, absl::IsUnavailable(ours) || absl::IsCancelled(ours) ||
                    (absl::IsResourceExhausted(ours) &&
                     context.GetServerTrailingMetadata().contains(kRetryTrailer))};
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> Credentials(
    const std::optional<TlsOptions>& files) {
  if (!files) return grpc::InsecureChannelCredentials();
  LeaveOpenSslAtExit();
  if (files->certificate.empty() != files->key.empty())
    return Invalid("tls: give a certificate and its key, or neither");
  for (const std::string& path : {files->authority, files->certificate, files->key}) {
    if (!path.empty()) BEV_RETURN_IF_ERROR(Within("tls: ", ReadFile(path).status()));
  }
  tls::TlsChannelCredentialsOptions settings;
  if (!files->authority.empty() || !files->key.empty()) {
    const auto watcher = std::make_shared<tls::FileWatcherCertificateProvider>(
        files->key, files->certificate, files->authority, kRereadSeconds);
    BEV_RETURN_IF_ERROR(Within("tls: ", watcher->ValidateCredentials()));
    if (!files->authority.empty()) settings.set_root_certificate_provider(watcher);
    if (!files->key.empty()) settings.set_identity_certificate_provider(watcher);
  }
  return tls::TlsCredentials(settings);
}

absl::Status CheckTokenIsSafe(const std::string& target, const ClientOptions& options) {
  if ((options.token.empty() && options.token_file.empty()) || options.tls ||
      options.cleartext_token || IsOnThisHost(target))
    return absl::OkStatus();
  return Invalid("token: without TLS it would go to ", Quote(target),
                 " in the clear; use TLS, or allow that with cleartext_token (--cleartext-token)");
}

grpc::ChannelArguments Arguments(const std::string& target, const ClientOptions& options) {
  grpc::ChannelArguments arguments;
  // A proxy that the environment names would take even these calls to another host.
  if (IsOnThisHost(target)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetLoadBalancingPolicyName("round_robin");
  if (options.tls && !options.tls->server_name.empty())
    arguments.SetSslTargetNameOverride(options.tls->server_name);
  for (const auto& [name, value] : {
           // Or all Clients of one target in a process would share one socket.
           std::pair{GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1},
           // By default a server that is back may be left alone for two minutes, and a name for 30
           // s.
           {GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100},
           {GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000},
           {GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000},
           // These notice a server that is frozen, or whose machine has gone. Pinging between calls
           // takes such a replica out of the rotation before a call is sent to it.
           {GRPC_ARG_KEEPALIVE_TIME_MS, 10000},
           {GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMs},
           {kPingTimeoutArgument, kPingTimeoutMs},
           {GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1},
           {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
       }) {
    arguments.SetInt(name, value);
  }
  for (const auto& [name, value] : kTransportTuning) arguments.SetInt(name, value);
  return arguments;
}

class GrpcStreamCall final : public StreamCall {
 public:
  GrpcStreamCall(Stub& stub, std::unique_ptr<grpc::ClientContext> context)
      : context_(std::move(context)), call_(stub.InferStream(context_.get())) {}

  bool Write(const v1::InferStreamRequest& request) override { return call_->Write(request); }
  void WritesDone() override { call_->WritesDone(); }
  bool Read(v1::InferStreamResponse& response) override { return call_->Read(&response); }
  void Cancel() override { context_->TryCancel(); }
  Ending Finish() override { return EndingOf(call_->Finish(), *context_); }

 private:
  std::unique_ptr<grpc::ClientContext> context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::InferStreamRequest, v1::InferStreamResponse>> call_;
};

class GrpcChannel final : public Channel {
 public:
  GrpcChannel(const std::string& target, ClientOptions options) : options_(std::move(options)) {
    const auto credentials = Credentials(options_.tls);
    status_ = credentials.status();
    status_.Update(CheckTokenIsSafe(target, options_));
    if (!status_.ok()) return;
    stub_ = v1::BevService::NewStub(
        grpc::CreateCustomChannel(target, *credentials, Arguments(target, options_)));
  }

  Ending Infer(const v1::InferRequest& request, v1::InferResponse& response,
               Deadline deadline) const override {
    return Call(deadline, [&](auto* context) {
      if (IsHeaderText(request.model())) context->AddMetadata(kModelHeader, request.model());
      return stub_->Infer(context, request, &response);
    });
  }

  Ending ListModels(v1::ListModelsResponse& response, Deadline deadline) const override {
    return Call(deadline, [&](auto* context) { return stub_->ListModels(context, {}, &response); });
  }

  absl::StatusOr<std::unique_ptr<StreamCall>> OpenStream(const Headers& trace) const override {
    auto context = std::make_unique<grpc::ClientContext>();
    BEV_RETURN_IF_ERROR(Prepare(*context, trace));
    return std::make_unique<GrpcStreamCall>(*stub_, std::move(context));
  }

  Headers TraceHeaders() const override {
    Headers headers;
    if (options_.trace_context) options_.trace_context(headers);
    return headers;
  }

 private:
  absl::Status Prepare(grpc::ClientContext& context, const Headers& trace) const {
    BEV_RETURN_IF_ERROR(status_);
    for (const auto& [name, value] : trace) context.AddMetadata(absl::AsciiStrToLower(name), value);
    if (options_.token.empty() && options_.token_file.empty()) return absl::OkStatus();
    BEV_ASSIGN_OR_RETURN(
        const std::vector<std::string> tokens,
        Within("token: ", options_.token.empty() ? ParseFile(options_.token_file, ParseTokens)
                                                 : ParseTokens(options_.token)));
    context.AddMetadata("authorization", "Bearer " + tokens.front());
    return absl::OkStatus();
  }

  template <typename Method>
  Ending Call(Deadline deadline, Method method) const {
    grpc::ClientContext context;
    context.set_deadline(deadline);
    if (absl::Status status = Prepare(context, TraceHeaders()); !status.ok())
      return {std::move(status)};
    return EndingOf(method(&context), context);
  }

  ClientOptions options_;
  absl::Status status_;
  std::unique_ptr<Stub> stub_;
};

}  // namespace

std::shared_ptr<const Channel> Channel::Create(const std::string& target,
                                               const ClientOptions& options) {
  return std::make_shared<GrpcChannel>(target, options);
}

}  // namespace bevserve::client
