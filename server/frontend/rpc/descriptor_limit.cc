#include "server/frontend/rpc/descriptor_limit.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include <cerrno>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/frontend/shared_memory/regions.h"
#include "server/telemetry/http_server.h"

namespace bevserve {
namespace {

// For gRPC's pollers and listeners, the credential files, and what CUDA opens later.
constexpr int kSpareDescriptors = 64;

// Counts the descriptors that are not in use, as far as `enough`.
int FreeDescriptors(rlim_t limit, int enough) {
  int free = 0;
  for (int descriptor = 0; free < enough && std::cmp_less(descriptor, limit); ++descriptor)
    free += fcntl(descriptor, F_GETFD) < 0;
  return free;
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
  const int reserved = kSpareDescriptors + HttpServer::kMostConnections +
                       (options.shared_memory_socket.empty() ? 0 : SharedRegions::kMostConnections);
  const int listeners = options.unix_socket.empty() ? 1 : 2;
  const int wanted = reserved + listeners * kMostConnections;
  const int free = FreeDescriptors(limit.rlim_cur, wanted);
  if (free == wanted) return kMostConnections;
  const std::string advice =
      absl::StrCat("raise it to ", limit.rlim_cur + wanted - free, " or more (ulimit -Hn)");
  const int connections = (free - reserved) / listeners;
  if (connections < 1) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the limit of ", limit.rlim_cur, " open files leaves none for connections; ", advice));
  }
  spdlog::warn(
      "the limit of {} open files leaves room for only {} connections, so idle ones will be "
      "closed; {}",
      limit.rlim_cur, connections, advice);
  return connections;
}

}  // namespace bevserve
