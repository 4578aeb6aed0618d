#pragma once

#include <grpcpp/support/server_callback.h>

#include "server/frontend/rpc/messages.h"
#include "server/frontend/rpc/server_parts.h"

namespace bevserve {

// Serves a small unary call that needs a token. `answer` takes a Query and gives a StatusOr of the
// response.
template <typename Query>
grpc::ServerUnaryReactor* AnswerQuery(const ServerParts& parts, Method method,
                                      grpc::CallbackServerContext& context,
                                      grpc::ByteBuffer request, grpc::ByteBuffer& response,
                                      const auto& answer) {
  const absl::Status status = [&]() -> absl::Status {
    BEV_RETURN_IF_ERROR(parts.access.Authorise(HeaderOf(context, "authorization")));
    Query query;
    BEV_RETURN_IF_ERROR(Parse(request, query));
    BEV_ASSIGN_OR_RETURN(const auto message, answer(query));
    return Serialise(message, response);
  }();
  parts.metrics.RecordCall(method, "", status.code(), 0);
  grpc::ServerUnaryReactor* reactor = context.DefaultReactor();
  reactor->Finish(ToGrpc(status, context));
  return reactor;
}

}  // namespace bevserve
