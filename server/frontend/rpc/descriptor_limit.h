// Chooses a limit on connections that fits the process's limit on file descriptors.
#pragma once

#include "absl/status/statusor.h"
#include "server/frontend/rpc/rpc_options.h"

namespace bevserve {

// For each listener, where descriptors are plentiful.
inline constexpr int kMostConnections = 4096;

// Raises the process's soft limit on descriptors to its hard limit.
absl::Status RaiseDescriptorLimit();

// How many connections each gRPC listener may hold, so that descriptors remain for the metrics
// port, shared memory, files and CUDA. Call it once the back ends and networks are open. It logs a
// warning if that is fewer than kMostConnections, and fails if it is none.
absl::StatusOr<int> ChooseConnectionLimit(const RpcOptions& options);

}  // namespace bevserve
