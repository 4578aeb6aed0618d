// The reactors of the two inference calls. Each deletes itself when its call is done, and never
// blocks one of gRPC's threads.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include <string>

#include "bevserve/v1/service.pb.h"
#include "server/rpc/call_state.h"

namespace bevserve {

using StreamReactor = grpc::ServerBidiReactor<v1::InferStreamRequest, v1::InferStreamResponse>;

grpc::ServerUnaryReactor* StartBatchCall(ServerParts parts, grpc::CallbackServerContext& context,
                                         const v1::InferRequest& request,
                                         v1::InferResponse& response);

StreamReactor* StartStreamCall(ServerParts parts, grpc::CallbackServerContext& context);

inline grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

}  // namespace bevserve
