#include "server/frontend/rpc_server.h"

#include <grpc/grpc.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>

#include "absl/time/clock.h"
#include "kernels/status_macros.h"
#include "proto/transport.h"
#include "server/frontend/oip/service.h"
#include "server/frontend/rpc/connection_gate.h"
#include "server/frontend/rpc/descriptor_limit.h"
#include "server/frontend/rpc/router.h"
#include "server/frontend/shared_memory/regions.h"
#include "server/frontend/v1/service.h"

namespace bevserve {
namespace {

namespace tls = grpc::experimental;
using Seconds = std::chrono::duration<double>;

// gRPC has no limit by default.
constexpr int kCallsPerConnection = 128;
// A client that keeps pinging faster, with or without a call, is sent GOAWAY.
constexpr int kFastestClientPingMs = 1000;
// For TLS and the client's HTTP/2 settings. gRPC's default is two minutes.
constexpr int kHandshakeMs = 10000;
// Between calls, some gRPC clients read their sockets only every 5 s.
constexpr double kMinPingTimeoutSeconds = 10;
// After the last call has ended, for its bytes to leave. Health watches never end by themselves.
constexpr Seconds kLinger{0.5};

int Milliseconds(double seconds) { return static_cast<int>(1000 * seconds); }

int64_t ReceiveQuota(const RpcOptions& options, const Pipeline& pipeline) {
  if (options.receive_bytes > 0) return options.receive_bytes;
  return pipeline.options().queue.input_bytes + 4 * options.max_message_bytes;
}

void SetLimits(grpc::ServerBuilder& builder, const RpcOptions& options) {
  builder.SetMaxReceiveMessageSize(static_cast<int>(options.max_message_bytes));
  // Inflated, a message could pass every limit on bytes.
  for (const auto algorithm : {GRPC_COMPRESS_DEFLATE, GRPC_COMPRESS_GZIP}) {
    builder.SetCompressionAlgorithmSupportStatus(algorithm, false);
  }
  for (const auto& [name, value] : {
           std::pair{GRPC_ARG_MAX_CONCURRENT_STREAMS, kCallsPerConnection},
           // Or a second server on the same port would take half of the connections unnoticed.
           {GRPC_ARG_ALLOW_REUSEPORT, 0},
           // Probing would widen a fast stream's window without limit, and gRPC buffers a whole
           // window for a stream that is not being read.
           {GRPC_ARG_HTTP2_BDP_PROBE, 0},
       }) {
    builder.AddChannelArgument(name, value);
  }
  if (options.connection_age_seconds > 0) {
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS,
                               Milliseconds(options.connection_age_seconds));
  }
  for (const auto& [name, value] : kTransportTuning) builder.AddChannelArgument(name, value);
}

// `limit` is for each listener.
void SetConnectionRules(grpc::ServerBuilder& builder, double stall_seconds, int limit) {
  for (const auto& [name, value] : {
           std::pair{GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kHandshakeMs},
           // These close the connection of a client that is frozen or gone, with the replies that
           // its socket still holds.
           {GRPC_ARG_KEEPALIVE_TIME_MS, Milliseconds(stall_seconds / 3)},
           {GRPC_ARG_KEEPALIVE_TIMEOUT_MS, Milliseconds(stall_seconds)},
           {kPingTimeoutArgument, Milliseconds(std::max(stall_seconds, kMinPingTimeoutSeconds))},
           {GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1},
           {GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, kFastestClientPingMs},
       }) {
    builder.AddChannelArgument(name, value);
  }
  // Where connections are scarce, one without calls gives way. Its client reconnects by itself.
  if (limit < kMostConnections)
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, Milliseconds(stall_seconds));
}

// Logs a problem when it begins or changes, and not again while it lasts. An empty one is none.
// Returns whether it differs from `last`, which it updates.
bool LogIfNew(std::string problem, std::string& last) {
  if (problem == last) return false;
  last = std::move(problem);
  if (!last.empty()) spdlog::error("{}", last);
  return true;
}

}  // namespace

class RpcServer::Running {
 public:
  Running(const RpcOptions& options, const ModelRegistry& models, Pipeline& pipeline,
          Metrics& metrics, Tracer* tracer)
      : options_(options),
        receiving_(ReceiveQuota(options, pipeline)),
        access_(options.access, [this](const TlsFiles& files) { return Use(files); }),
        parts_{options_, access_, models, pipeline, metrics, tracer, calls_, receiving_},
        router_(parts_, services_) {
    services_.push_back(MakeBevService(parts_));
    services_.push_back(oip::MakeInferenceService(parts_));
  }

  // Sets the port that was bound.
  absl::Status Listen(Address& address) {
    ReportReceiving();
    BEV_RETURN_IF_ERROR(access_.LoadTokens().status());
    BEV_RETURN_IF_ERROR(access_.LoadTls().status());
    BEV_ASSIGN_OR_RETURN(connection_limit_, ChooseConnectionLimit(options_));
    BEV_ASSIGN_OR_RETURN(auto credentials, Credentials());
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    int port = 0;
    builder.AddListeningPort(address.ToString(), credentials, &port);
    if (!options_.unix_socket.empty()) {
      // gRPC would take the path from a server that still has it, and say little of a bad one.
      BEV_RETURN_IF_ERROR(
          Within("--unix-socket: ", ClearSocketPath(options_.unix_socket, SOCK_STREAM)));
      BEV_RETURN_IF_ERROR(Within("--unix-socket: ",
                                 OpenUnixSocket(options_.unix_socket, SOCK_STREAM, bind).status()));
      builder.AddListeningPort("unix:" + options_.unix_socket, credentials);
    }
    BEV_RETURN_IF_ERROR(Within("--shared-memory-socket: ", ShareMemory()));
    for (const std::unique_ptr<Service>& service : services_)
      builder.RegisterService(&service->queries());
    builder.RegisterCallbackGenericService(&router_);
    SetLimits(builder, options_);
    builder.SetResourceQuota(receiving_.quota());
    SetConnectionRules(builder, options_.stall_seconds, connection_limit_);
    connections_ = LimitConnections(builder, connection_limit_);
    server_ = builder.BuildAndStart();
    if (!server_ || port == 0) return CannotListen(address);
    address.port = port;
    ReportCredentials();
    ReportConnections();
    for (const std::unique_ptr<Service>& service : services_)
      server_->GetHealthCheckService()->SetServingStatus(std::string(service->name()), true);
    housekeeping_.emplace(Seconds(std::min(1.0, options_.stall_seconds / 4)), [this] { Tidy(); });
    return absl::OkStatus();
  }

  void Stop(double grace_seconds) {
    if (calls_.closed()) return;
    const auto deadline =
        Clock::now() + std::chrono::duration_cast<Clock::duration>(Seconds(grace_seconds));
    server_->GetHealthCheckService()->Shutdown();
    std::future<void> stopped = std::async(std::launch::async, [this] { server_->Shutdown(); });
    calls_.Close();
    if (calls_.AwaitNone(deadline)) {
      stopped.wait_for(kLinger);
    } else {
      spdlog::warn("cancelling the calls that are still open after {} s", grace_seconds);
    }
    grpc_server_cancel_all_calls(server_->c_server());
    stopped.wait();
    calls_.AwaitNone(Clock::time_point::max());
  }

  double grace_seconds() const { return options_.grace_seconds; }
  bool accepts_connections() const { return accepts_connections_; }

 private:
  absl::Status ShareMemory() {
    if (options_.shared_memory_socket.empty()) return absl::OkStatus();
    if (options_.shared_gpu_memory_bytes > 0 && parts_.pipeline.backends().size() > 1)
      return Invalid("--shared-gpu-memory-mib needs a server with one GPU");
    const auto count = [this](int64_t host, int64_t gpu) {
      parts_.metrics.SetSharedBytes(host, gpu);
    };
    BEV_ASSIGN_OR_RETURN(
        regions_, SharedRegions::Start({options_.shared_memory_socket, options_.shared_memory_bytes,
                                        options_.shared_gpu_memory_bytes, count},
                                       *parts_.pipeline.backends()[0]));
    parts_.regions = regions_.get();
    return absl::OkStatus();
  }

  absl::Status Use(const TlsFiles& files) {
    if (!files.client_authority.empty())
      BEV_RETURN_IF_ERROR(certificates_->UpdateRoot(files.client_authority));
    return certificates_->UpdateIdentityKeyCertPair(
        std::vector<tls::IdentityKeyOrSignerCertPair>{{files.key, files.certificate}});
  }

  absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> Credentials() const {
    if (options_.access.certificate.empty()) return grpc::InsecureServerCredentials();
    BEV_ASSIGN_OR_RETURN(auto settings, tls::TlsServerCredentialsOptions::Create(certificates_));
    if (!options_.access.client_authority.empty()) {
      settings.set_root_certificate_provider(certificates_);
      settings.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
    }
    return tls::TlsServerCredentials(settings);
  }

  void ReportReceiving() const {
    const ReceiveBudget::Stats stats = receiving_.stats();
    parts_.metrics.SetReceiving(stats.bytes, stats.limit_bytes, stats.waiting_calls);
  }

  void Tidy() {
    ReportReceiving();
    const int stalled = calls_.AbortStalled(options_.stall_seconds);
    for (int i = 0; i < stalled; ++i) parts_.metrics.RecordStall();
    if (stalled > 0)
      spdlog::warn("cancelled {} calls whose clients stalled (--stall-seconds)", stalled);
    calls_.ReleaseRetiredModels();
    for (const std::unique_ptr<Service>& service : services_) service->Tidy();
    // A stream would otherwise stay with one replica for ever.
    if (options_.connection_age_seconds > 0)
      calls_.RetireOlderThan(options_.connection_age_seconds, access_);
    ReportReload("TLS files", access_.LoadTls(), "keeping the old TLS files", tls_problem_);
    const absl::StatusOr<bool> tokens_changed = access_.LoadTokens();
    ReportReload("tokens", tokens_changed,
                 access_.token_count() > 0 ? "keeping the old tokens"
                                           : "every token is revoked, so every call is refused",
                 token_problem_);
    ReportCredentials();
    ReportConnections();
  }

  void ReportReload(const char* what, const absl::StatusOr<bool>& changed, const char* if_failed,
                    std::string& last_problem) const {
    const std::string problem =
        changed.ok() ? "" : absl::StrCat(if_failed, ": ", changed.status().message());
    if (!LogIfNew(problem, last_problem) && !changed.value_or(false)) return;
    parts_.metrics.RecordCredentialReload(changed.ok());
    if (changed.ok()) spdlog::info("reloaded the {}", what);
  }

  void ReportCredentials() {
    if (!options_.access.tokens.empty()) parts_.metrics.SetTokenCount(access_.token_count());
    std::string problem;
    for (const auto& [file, expiry] : {std::pair{"tls-cert", access_.tls_expiry().certificate},
                                       {"tls-client-ca", access_.tls_expiry().client_authority}}) {
      if (expiry == absl::InfiniteFuture()) continue;
      parts_.metrics.SetCertificateExpiry(file, absl::ToUnixSeconds(expiry));
      if (expiry < absl::Now())
        problem = absl::StrCat("the --", file, " in use has expired, so new connections fail");
    }
    LogIfNew(problem, expiry_problem_);
  }

  void ReportConnections() {
    const int tcp = connections_->tcp, unix_socket = connections_->unix_socket;
    parts_.metrics.SetConnections("tcp", tcp, connection_limit_);
    if (!options_.unix_socket.empty())
      parts_.metrics.SetConnections("unix", unix_socket, connection_limit_);
    std::string problem;
    if (std::max(tcp, unix_socket) >= connection_limit_) {
      problem = absl::StrCat("at the limit of ", connection_limit_,
                             " connections: new ones are refused, and readiness is off");
    }
    accepts_connections_ = problem.empty();
    if (LogIfNew(problem, connection_problem_) && problem.empty())
      spdlog::info("accepting connections again");
  }

  const RpcOptions options_;
  OpenCalls calls_;
  ReceiveBudget receiving_;
  std::unique_ptr<SharedRegions> regions_;
  const std::shared_ptr<tls::InMemoryCertificateProvider> certificates_ =
      std::make_shared<tls::InMemoryCertificateProvider>();
  Access access_;
  ServerParts parts_;
  int connection_limit_ = 0;
  std::shared_ptr<const ConnectionCounts> connections_;
  std::atomic<bool> accepts_connections_ = true;
  // What was last logged of each. Once the server listens, only housekeeping uses them.
  std::string tls_problem_;
  std::string token_problem_;
  std::string expiry_problem_;
  std::string connection_problem_;
  std::vector<std::unique_ptr<Service>> services_;
  Router router_;
  std::unique_ptr<grpc::Server> server_;
  std::optional<Ticker> housekeeping_;
};

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(Address address,
                                                            const RpcOptions& options,
                                                            const ModelRegistry& models,
                                                            Pipeline& pipeline, Metrics& metrics,
                                                            Tracer* tracer) {
  auto running = std::make_unique<Running>(options, models, pipeline, metrics, tracer);
  BEV_RETURN_IF_ERROR(running->Listen(address));
  return std::unique_ptr<RpcServer>(new RpcServer(std::move(address), std::move(running)));
}

RpcServer::RpcServer(Address address, std::unique_ptr<Running> running)
    : address_(std::move(address)), running_(std::move(running)) {}

RpcServer::~RpcServer() { Stop(running_->grace_seconds()); }

void RpcServer::Stop(double grace_seconds) { running_->Stop(grace_seconds); }

bool RpcServer::accepts_connections() const { return running_->accepts_connections(); }

}  // namespace bevserve
