#include "server/telemetry/http_server.h"

#include <fcntl.h>
#include <httplib.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "common/unix_socket.h"

namespace bevserve {
namespace {

using httplib::Request;
using httplib::Response;
using std::chrono::steady_clock;

constexpr size_t kLargestRequest = 32 << 10;
// For a client to send its request and take the reply.
constexpr std::chrono::seconds kConnectionLifetime{30};
// These are never closed to make room, so they must be fewer than the connections.
constexpr size_t kMostQueuedScrapes = HttpServer::kMostConnections / 2;
constexpr int kExpiryCheckMilliseconds = 1000;
constexpr std::chrono::milliseconds kPauseWithoutDescriptors{20};

// cpp-httplib binds, parses, routes and formats. Its own accept loop is not used, because that
// gives each connection a thread for as long as the client cares to hold it.
class Router final : public httplib::Server {
 public:
  explicit Router(HttpServer::Sources sources) {
    // The default is SO_REUSEPORT, under which a second server would share the port unnoticed.
    set_socket_options([](socket_t socket) {
      const int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    });
    set_payload_max_length(kLargestRequest);
    Get("/metrics", [metrics = std::move(sources.metrics)](const Request&, Response& out) {
      out.set_content(metrics(), "text/plain; version=0.0.4; charset=utf-8");
    });
    Get("/livez", [](const Request&, Response& out) { out.set_content("ok\n", "text/plain"); });
    Get("/readyz", [ready = std::move(sources.ready)](const Request&, Response& out) {
      const bool yes = ready();
      out.status = yes ? httplib::OK_200 : httplib::ServiceUnavailable_503;
      out.set_content(yes ? "ok\n" : "not ready\n", "text/plain");
    });
  }

  // Returns a non-blocking listener, and sets the port that was bound.
  absl::StatusOr<Descriptor> Listen(Address& address) {
    const std::string host(absl::StripSuffix(absl::StripPrefix(address.host, "["), "]"));
    int port = address.port;
    if (port == 0) {
      port = bind_to_any_port(host);
    } else if (!bind_to_port(host, port)) {
      port = -1;
    }
    if (port < 0) return CannotListen(address);
    Descriptor listener(svr_sock_);
    // The library's backlog is 5, and a probe that overflows it waits a second to try again.
    if (::listen(listener.get(), SOMAXCONN) != 0 || fcntl(listener.get(), F_SETFL, O_NONBLOCK) != 0)
      return CannotListen(address);
    address.port = port;
    return listener;
  }

  // The bytes of the reply, which says that the connection will close. Thread-safe.
  std::string Answer(const std::string& request) {
    httplib::detail::BufferStream stream;
    stream.write(request.data(), request.size());
    bool closed = false;
    process_request(stream, "", 0, "", 0, /*close_connection=*/true, closed, nullptr);
    return stream.get_buffer().substr(request.size());
  }
};

// One request and its reply.
struct Connection {
  enum class State : uint8_t { kReading, kQueued, kWriting, kDone };

  Descriptor socket;
  steady_clock::time_point deadline = steady_clock::now() + kConnectionLifetime;
  // In kQueued the rest belongs to the scrape thread, and otherwise to the event loop.
  std::atomic<State> state = State::kReading;
  std::string request;
  std::string unsent;
};
using State = Connection::State;

bool IsProbe(std::string_view request) {
  const std::string_view target = request.substr(request.find(' ') + 1);
  return target.starts_with("/livez") || target.starts_with("/readyz");
}

void Write(Connection& connection) {
  const ssize_t sent = send(connection.socket.get(), connection.unsent.data(),
                            connection.unsent.size(), MSG_NOSIGNAL);
  if (sent < 0 && errno == EAGAIN) return;
  if (sent > 0) connection.unsent.erase(0, sent);
  if (sent < 0 || connection.unsent.empty()) connection.state = State::kDone;
}

}  // namespace

class HttpServer::EventLoop {
 public:
  explicit EventLoop(Sources sources) : router_(std::move(sources)) {}
  ~EventLoop() { scrape_thread_.shutdown(); }

  absl::Status Listen(Address& address) {
    wake_ = Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (!wake_) return absl::ErrnoToStatus(errno, "cannot serve the metrics");
    BEV_ASSIGN_OR_RETURN(listener_, router_.Listen(address));
    return absl::OkStatus();
  }

  void Run() {
    while (!stopping_) {
      const std::vector<pollfd> polled = Poll();
      for (size_t i = 0; i < connections_.size(); ++i) {
        if (polled[i].revents == 0) continue;
        Connection& connection = *connections_[i];
        if (connection.state == State::kReading) Read(connection);
        if (connection.state == State::kWriting) Write(connection);
      }
      std::erase_if(connections_, [now = steady_clock::now()](const auto& connection) {
        const State state = connection->state;
        return state == State::kDone || (state != State::kQueued && now > connection->deadline);
      });
      // One at a time, so that a request that has arrived is read before others can displace it.
      if (polled.back().revents != 0) Accept();
    }
  }

  // From any thread.
  void Stop() {
    stopping_ = true;
    eventfd_write(wake_.get(), 1);
  }

 private:
  // Waits for events. The connections come first in the result, in order, and the listener last.
  std::vector<pollfd> Poll() const {
    std::vector<pollfd> polled;
    for (const auto& connection : connections_) {
      const State state = connection->state;
      pollfd& entry = polled.emplace_back();
      entry.fd = state == State::kQueued ? -1 : connection->socket.get();
      entry.events = state == State::kReading ? POLLIN : POLLOUT;
    }
    polled.push_back({wake_.get(), POLLIN});
    polled.push_back({listener_.get(), POLLIN});
    poll(polled.data(), polled.size(), connections_.empty() ? -1 : kExpiryCheckMilliseconds);
    eventfd_t wakes = 0;
    eventfd_read(wake_.get(), &wakes);
    return polled;
  }

  void Accept() {
    Descriptor accepted(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!accepted) {
      if (errno == EMFILE || errno == ENFILE) std::this_thread::sleep_for(kPauseWithoutDescriptors);
      return;
    }
    if (std::ssize(connections_) == kMostConnections) {
      connections_.erase(std::ranges::find_if(
          connections_, [](const auto& other) { return other->state != State::kQueued; }));
    }
    connections_.emplace_back(std::make_unique<Connection>())->socket = std::move(accepted);
  }

  void Read(Connection& connection) {
    std::array<char, 4096> block{};
    const ssize_t size = recv(connection.socket.get(), block.data(), block.size(), 0);
    if (size < 0 && errno == EAGAIN) return;
    if (size <= 0 || connection.request.size() + size > kLargestRequest) {
      connection.state = State::kDone;
      return;
    }
    connection.request.append(block.data(), size);
    if (!absl::StrContains(connection.request, "\r\n\r\n")) return;
    const auto answer = [this, &connection] {
      connection.unsent = router_.Answer(connection.request);
      connection.state = State::kWriting;
      eventfd_write(wake_.get(), 1);
    };
    connection.state = State::kQueued;
    if (IsProbe(connection.request)) {
      answer();
    } else if (!scrape_thread_.enqueue(answer)) {
      connection.unsent = "HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n";
      connection.state = State::kWriting;
    }
  }

  Router router_;
  Descriptor listener_;
  Descriptor wake_;  // an eventfd that interrupts Poll()
  std::atomic<bool> stopping_ = false;
  std::vector<std::unique_ptr<Connection>> connections_;  // the oldest first; only Run() uses it
  httplib::ThreadPool scrape_thread_{/*n=*/1, /*max_n=*/1, kMostQueuedScrapes};
};

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(Address address, Sources sources) {
  auto loop = std::make_unique<EventLoop>(std::move(sources));
  BEV_RETURN_IF_ERROR(loop->Listen(address));
  return std::unique_ptr<HttpServer>(new HttpServer(std::move(address), std::move(loop)));
}

HttpServer::HttpServer(Address address, std::unique_ptr<EventLoop> loop)
    : address_(std::move(address)), loop_(std::move(loop)), thread_([this] { loop_->Run(); }) {}

HttpServer::~HttpServer() {
  loop_->Stop();
  thread_.join();
}

}  // namespace bevserve
