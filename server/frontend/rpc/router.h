#pragma once

#include <grpcpp/generic/callback_generic_service.h>

#include <memory>
#include <vector>

#include "server/frontend/rpc/server_parts.h"
#include "server/frontend/rpc/service.h"

namespace bevserve {

// Lets each inference call in or refuses it, from the call's headers alone.
class Router final : public grpc::CallbackGenericService {
 public:
  // Both must outlive it.
  Router(const ServerParts& parts, const std::vector<std::unique_ptr<Service>>& services)
      : parts_(parts), services_(services), streams_(parts.options.max_streams) {}

  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override;

 private:
  absl::StatusOr<grpc::ServerGenericBidiReactor*> Admit(Service& service, Method method,
                                                        grpc::CallbackServerContext& context);

  const ServerParts& parts_;
  const std::vector<std::unique_ptr<Service>>& services_;
  Budget streams_;
};

}  // namespace bevserve
