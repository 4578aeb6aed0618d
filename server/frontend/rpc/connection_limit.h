// gRPC closes connections beyond its limit without a word, and knows nothing of the process's limit
// on file descriptors. These choose a limit that fits, and find out how much of it is in use.
#pragma once

#include <string>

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

struct ConnectionCounts {
  int tcp = 0;
  int unix_socket = 0;
};

// The connections that this process has accepted on `port` and at `unix_path`, including those that
// have not finished a handshake. It makes a system call or two for each open descriptor.
absl::StatusOr<ConnectionCounts> CountConnections(int port, const std::string& unix_path);

}  // namespace bevserve
