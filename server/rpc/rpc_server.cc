#include "server/rpc/rpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>

#include <chrono>

#include "bevserve/v1/service.grpc.pb.h"
#include "proto/transport.h"
#include "server/rpc/calls.h"
#include "server/rpc/reply_writer.h"

namespace bevserve {
namespace {

constexpr std::chrono::seconds kShutdownGrace{5};
// gRPC's default is no limit, and each call may buffer a whole message before its handler runs.
constexpr int kCallsPerConnection = 128;

class Service final : public v1::BevService::CallbackService {
 public:
  Service(ServerParts parts, int64_t max_message_bytes)
      : parts_(parts),
        description_(DescribeServer(parts.models, parts.pipeline, max_message_bytes)) {}

  grpc::ServerUnaryReactor* Infer(grpc::CallbackServerContext* context,
                                  const v1::InferRequest* request,
                                  v1::InferResponse* response) override {
    return StartBatchCall(parts_, *context, *request, *response);
  }

  StreamReactor* InferStream(grpc::CallbackServerContext* context) override {
    return StartStreamCall(parts_, *context);
  }

  grpc::ServerUnaryReactor* ListModels(grpc::CallbackServerContext* context,
                                       const v1::ListModelsRequest* /*request*/,
                                       v1::ListModelsResponse* response) override {
    *response = description_;
    parts_.metrics.RecordCall(Method::kListModels, nullptr, absl::StatusCode::kOk, 0);
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(grpc::Status::OK);
    return reactor;
  }

 private:
  ServerParts parts_;
  v1::ListModelsResponse description_;
};

}  // namespace

struct RpcServer::Running {
  Running(ServerParts parts, int64_t max_message_bytes) : service(parts, max_message_bytes) {}

  Service service;
  std::unique_ptr<grpc::Server> server;
};

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(Address address,
                                                            int64_t max_message_bytes,
                                                            const std::vector<Model>& models,
                                                            Pipeline& pipeline, Metrics& metrics) {
  auto running =
      std::make_unique<Running>(ServerParts{models, pipeline, metrics}, max_message_bytes);
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort(address.ToString(), grpc::InsecureServerCredentials(), &port);
  builder.RegisterService(&running->service);
  builder.SetMaxReceiveMessageSize(static_cast<int>(max_message_bytes));
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kCallsPerConnection);
  // Or a second server on the same port would take half of the connections unnoticed.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  for (const auto& [name, value] : kTransportTuning) builder.AddChannelArgument(name, value);
  running->server = builder.BuildAndStart();
  if (!running->server || port == 0) return CannotListen(address);
  running->server->GetHealthCheckService()->SetServingStatus(v1::BevService::service_full_name(),
                                                             true);
  address.port = port;
  return std::unique_ptr<RpcServer>(new RpcServer(std::move(address), std::move(running)));
}

RpcServer::RpcServer(Address address, std::unique_ptr<Running> running)
    : address_(std::move(address)), running_(std::move(running)) {}

RpcServer::~RpcServer() {
  running_->server->GetHealthCheckService()->Shutdown();
  running_->server->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
}

}  // namespace bevserve
