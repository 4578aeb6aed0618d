#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "server/core/address.h"
#include "server/exec/pipeline.h"
#include "server/frontend/rpc/rpc_options.h"
#include "server/model/registry.h"
#include "server/telemetry/metrics.h"
#include "server/telemetry/tracer.h"

namespace bevserve {

// BevService and the Open Inference Protocol, with gRPC's standard health and reflection services.
class RpcServer {
 public:
  // The last four must outlive the server and the jobs that it submits.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(Address address,
                                                          const RpcOptions& options,
                                                          const ModelRegistry& models,
                                                          Pipeline& pipeline, Metrics& metrics,
                                                          Tracer* tracer = nullptr);

  // Stops, if it has not.
  ~RpcServer();

  // Refuses new calls, and lets open ones answer what they have received. Any that are still open
  // after `grace_seconds` are cancelled.
  void Stop(double grace_seconds);

  // False while it is at its limit on connections, as of the last second. Thread-safe.
  bool accepts_connections() const;

  // With the port that was bound.
  const Address& address() const { return address_; }

 private:
  class Running;
  RpcServer(Address address, std::unique_ptr<Running> running);

  Address address_;
  std::unique_ptr<Running> running_;
};

}  // namespace bevserve
