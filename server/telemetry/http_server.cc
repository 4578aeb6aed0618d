#include "server/telemetry/http_server.h"

#include <httplib.h>

#include "absl/strings/strip.h"

namespace bevserve {
namespace {

using httplib::Request;
using httplib::Response;

// A connection holds a thread, so each is closed after one request: scrapers that keep theirs open
// could otherwise starve the probes.
constexpr size_t kThreads = 4;
constexpr size_t kLargestBody = 1024;

std::unique_ptr<httplib::Server> MakeServer(HttpServer::Sources sources) {
  auto server = std::make_unique<httplib::Server>();
  server->new_task_queue = [] { return new httplib::ThreadPool(kThreads); };
  server->set_keep_alive_max_count(1);
  server->set_payload_max_length(kLargestBody);
  // The default is SO_REUSEPORT, under which a second server would share the port unnoticed.
  server->set_socket_options([](socket_t socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  });
  server->Get("/metrics", [metrics = std::move(sources.metrics)](const Request&, Response& out) {
    out.set_content(metrics(), "text/plain; version=0.0.4; charset=utf-8");
  });
  server->Get("/livez",
              [](const Request&, Response& out) { out.set_content("ok\n", "text/plain"); });
  server->Get("/readyz", [ready = std::move(sources.ready)](const Request&, Response& out) {
    const bool yes = ready();
    out.status = yes ? httplib::OK_200 : httplib::ServiceUnavailable_503;
    out.set_content(yes ? "ok\n" : "not ready\n", "text/plain");
  });
  return server;
}

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(Address address, Sources sources) {
  std::unique_ptr<httplib::Server> server = MakeServer(std::move(sources));
  const std::string host(absl::StripSuffix(absl::StripPrefix(address.host, "["), "]"));
  int port = address.port;
  if (port == 0) {
    port = server->bind_to_any_port(host);
  } else if (!server->bind_to_port(host, port)) {
    port = -1;
  }
  if (port < 0) return CannotListen(address);
  address.port = port;
  return std::unique_ptr<HttpServer>(new HttpServer(std::move(address), std::move(server)));
}

HttpServer::HttpServer(Address address, std::unique_ptr<httplib::Server> server)
    : address_(std::move(address)),
      server_(std::move(server)),
      thread_([this] { server_->listen_after_bind(); }) {
  server_->wait_until_ready();
}

HttpServer::~HttpServer() {
  server_->stop();
  thread_.join();
}

}  // namespace bevserve
