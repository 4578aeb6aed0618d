// Shared memory for clients on this host.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "common/unix_socket.h"
#include "server/core/mutex.h"
#include "server/core/shared_bytes.h"
#include "server/device/backend.h"
#include "server/frontend/shared_memory/claims.h"

namespace bevserve {

// Hands out regions, on the host or the GPU, over a Unix socket, one to a connection. The server
// makes each one and seals its size, so that no client can take its pages away. It is freed once
// its connection has closed and its last frame has ended. Thread-safe.
class SharedRegions {
 public:
  static constexpr size_t kMostRegions = 256;
  // The extra ones are for requests to refuse. Closing a socket with its request unread would
  // reset it, and the client would not see the reason.
  static constexpr size_t kMostConnections = kMostRegions + 32;

  struct Options {
    std::string socket;
    int64_t most_bytes = 0;
    int64_t most_gpu_bytes = 0;
    std::function<void(int64_t, int64_t)>
        on_change;  // gets the bytes held: on the host, and on the GPU
  };

  // `backend` must outlive it.
  static absl::StatusOr<std::unique_ptr<SharedRegions>> Start(Options options, Backend& backend);
  ~SharedRegions();

  // An error names the field.
  absl::StatusOr<SharedBytes> Find(std::string_view region, int64_t offset, int64_t size) const;

  SharedClaims& claims() { return claims_; }

 private:
  struct Region;
  struct Connection {
    Descriptor socket;
    std::string region;  // empty until it has asked
  };

  SharedRegions(Options options, Backend& backend, Descriptor listener, Descriptor stop);
  void Serve();
  bool Answer(Connection& connection);
  absl::StatusOr<SocketMessage> Make(std::string_view request);
  absl::StatusOr<Region> MakeOnHost(int64_t size, Descriptor& file);
  absl::StatusOr<Region> MakeOnGpu(int64_t size, Descriptor& file);
  void Count(const Region& region, int sign);
  void Drop(const std::string& region);
  void FreeUnused();

  const Options options_;
  Backend& backend_;
  const Descriptor listener_;
  const Descriptor stop_;
  // The thread's own. Unpinning waits for the GPU, so only that thread frees a region.
  std::vector<std::shared_ptr<const Region>> dropped_;
  int64_t bytes_ = 0;
  int64_t gpu_bytes_ = 0;
  SharedClaims claims_;
  mutable Mutex mutex_;
  std::map<std::string, std::shared_ptr<const Region>, std::less<>> regions_
      ABSL_GUARDED_BY(mutex_);
  std::thread thread_;
};

// Fails if a server still listens at `path`, or if it is no socket. Removes what a dead one left.
absl::Status ClearSocketPath(const std::string& path, int type);

}  // namespace bevserve
