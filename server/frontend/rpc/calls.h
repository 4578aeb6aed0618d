// The reactors of the two kinds of inference call. Each deletes itself when its call is done, and
// never blocks one of gRPC's threads.
//
// They take gRPC's generic form, which starts a call at its headers and hands over raw bytes. A
// typed unary handler would run only after gRPC had buffered and parsed whatever the client sent.
#pragma once

#include <grpcpp/generic/callback_generic_service.h>

#include <memory>

#include "server/frontend/rpc/call_state.h"
#include "server/frontend/rpc/protocol.h"

namespace bevserve {

using Reactor = grpc::ServerGenericBidiReactor;

// A call that has been let in.
struct NewCall {
  const ServerParts& parts;
  grpc::CallbackServerContext& context;
  Method method;
  Sender sender;
  std::unique_ptr<Protocol> protocol;
};

Reactor* StartUnaryCall(NewCall call, std::unique_ptr<QueuePlace> place);
Reactor* StartStreamCall(NewCall call, Budget::Charge charge);

}  // namespace bevserve
