#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "server/config/address.h"

namespace httplib {
class Server;
}

namespace bevserve {

// Serves /metrics, /livez and /readyz until it is destroyed.
class HttpServer {
 public:
  // Called on the server's own threads.
  struct Sources {
    std::function<std::string()> metrics;
    std::function<bool()> ready;
  };

  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(Address address, Sources sources);
  ~HttpServer();

  // With the port that was bound.
  const Address& address() const { return address_; }

 private:
  HttpServer(Address address, std::unique_ptr<httplib::Server> server);

  Address address_;
  std::unique_ptr<httplib::Server> server_;
  std::thread thread_;
};

}  // namespace bevserve
