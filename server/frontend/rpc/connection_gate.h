// Counts and limits the connections of a gRPC server, from the moment that each is accepted. gRPC's
// own limit closes the extra ones without a word, and channelz sees one only after its handshake.
#pragma once

#include <atomic>
#include <memory>

namespace grpc {
class ServerBuilder;
}

namespace bevserve {

struct ConnectionCounts {
  std::atomic<int> tcp = 0;
  std::atomic<int> unix_socket = 0;
};

// Makes the server close any connection beyond `limit` of its kind. Gives the numbers that are
// open.
std::shared_ptr<const ConnectionCounts> LimitConnections(grpc::ServerBuilder& builder, int limit);

}  // namespace bevserve
