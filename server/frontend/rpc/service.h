#pragma once

#include <memory>
#include <string_view>

#include "server/frontend/rpc/protocol.h"
#include "server/telemetry/metrics.h"

namespace grpc {
class Service;
}

namespace bevserve {

// One protocol's gRPC service. It answers its own queries, and leaves its two inference methods to
// the router. Thread-safe.
class Service {
 public:
  virtual ~Service() = default;

  // As "package.Service".
  virtual std::string_view name() const = 0;
  virtual grpc::Service& queries() = 0;
  virtual Method unary_method() const = 0;
  virtual Method stream_method() const = 0;
  // For a call of one of those two.
  virtual std::unique_ptr<Protocol> NewProtocol(Method method) = 0;
  // Called about once a second.
  virtual void Tidy() {}
};

}  // namespace bevserve
