#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "server/config/address.h"
#include "server/config/model.h"
#include "server/pipeline/pipeline.h"
#include "server/telemetry/metrics.h"

namespace bevserve {

// BevService, with gRPC's standard health and reflection services.
class RpcServer {
 public:
  // `models`, `pipeline` and `metrics` must outlive the server and the jobs that it submits.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(Address address,
                                                          int64_t max_message_bytes,
                                                          const std::vector<Model>& models,
                                                          Pipeline& pipeline, Metrics& metrics);

  // Refuses new calls, gives open ones a few seconds to end, and then cancels them.
  ~RpcServer();

  // With the port that was bound.
  const Address& address() const { return address_; }

 private:
  struct Running;
  RpcServer(Address address, std::unique_ptr<Running> running);

  Address address_;
  std::unique_ptr<Running> running_;
};

}  // namespace bevserve
