#include "server/frontend/rpc/connection_limit.h"

#include <netinet/in.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <filesystem>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "kernels/status_macros.h"
#include "server/frontend/shared_memory/regions.h"
#include "server/telemetry/http_server.h"

namespace bevserve {
namespace {

// For gRPC's pollers and listeners, the credential files, and what CUDA opens later.
constexpr int kSpareDescriptors = 64;

absl::StatusOr<std::vector<int>> OpenDescriptors() {
  std::vector<int> descriptors;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc/self/fd", error), end;
       !error && entry != end; entry.increment(error)) {
    if (int number = 0; absl::SimpleAtoi(entry->path().filename().string(), &number))
      descriptors.push_back(number);
  }
  if (error) return absl::ErrnoToStatus(error.value(), "cannot list /proc/self/fd");
  return descriptors;
}

union SocketAddress {
  sockaddr_storage storage;
  sockaddr any;
  sockaddr_in ipv4;
  sockaddr_in6 ipv6;
  sockaddr_un local;
};

bool IsListener(int socket) {
  int listening = 0;
  socklen_t size = sizeof(listening);
  return getsockopt(socket, SOL_SOCKET, SO_ACCEPTCONN, &listening, &size) == 0 && listening != 0;
}

}  // namespace

absl::Status RaiseDescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  if (setrlimit(RLIMIT_NOFILE, &limit) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot raise the limit on open files");
}

absl::StatusOr<int> ChooseConnectionLimit(const RpcOptions& options) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  BEV_ASSIGN_OR_RETURN(const std::vector<int> open, OpenDescriptors());
  const rlim_t reserved =
      open.size() + kSpareDescriptors + HttpServer::kMostConnections +
      (options.shared_memory_socket.empty() ? 0 : SharedRegions::kMostConnections);
  const rlim_t listeners = options.unix_socket.empty() ? 1 : 2;
  const rlim_t wanted = reserved + listeners * kMostConnections;
  if (limit.rlim_cur >= wanted) return kMostConnections;
  const std::string advice = absl::StrCat("raise it to ", wanted, " or more (ulimit -Hn)");
  if (limit.rlim_cur < reserved + listeners) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the limit of ", limit.rlim_cur, " open files leaves none for connections; ", advice));
  }
  const auto connections = static_cast<int>((limit.rlim_cur - reserved) / listeners);
  spdlog::warn(
      "the limit of {} open files leaves room for only {} connections, so idle ones will be "
      "closed; {}",
      limit.rlim_cur, connections, advice);
  return connections;
}

absl::StatusOr<ConnectionCounts> CountConnections(int port, const std::string& unix_path) {
  BEV_ASSIGN_OR_RETURN(const std::vector<int> open, OpenDescriptors());
  ConnectionCounts counts;
  for (const int descriptor : open) {
    SocketAddress address{};
    socklen_t size = sizeof(address);
    if (getsockname(descriptor, &address.any, &size) != 0 || IsListener(descriptor)) continue;
    const sa_family_t family = address.any.sa_family;
    if ((family == AF_INET && std::cmp_equal(ntohs(address.ipv4.sin_port), port)) ||
        (family == AF_INET6 && std::cmp_equal(ntohs(address.ipv6.sin6_port), port))) {
      ++counts.tcp;
    } else if (family == AF_UNIX && !unix_path.empty() && unix_path == address.local.sun_path) {
      ++counts.unix_socket;
    }
  }
  return counts;
}

}  // namespace bevserve
