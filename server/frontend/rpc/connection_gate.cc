#include "server/frontend/rpc/connection_gate.h"

#include <grpc/event_engine/event_engine.h>
#include <grpcpp/server_builder.h>
#include <sys/socket.h>

#include <utility>

namespace bevserve {
namespace {

namespace io = grpc_event_engine::experimental;
using Endpoint = io::EventEngine::Endpoint;
using OnStatus = absl::AnyInvocable<void(absl::Status)>;

// A connection that lowers `count` when gRPC is done with it.
class CountedEndpoint final : public Endpoint {
 public:
  CountedEndpoint(std::unique_ptr<Endpoint> socket, std::shared_ptr<std::atomic<int>> count)
      : socket_(std::move(socket)), count_(std::move(count)) {}
  ~CountedEndpoint() override { --*count_; }

  bool Read(OnStatus done, io::SliceBuffer* buffer, ReadArgs args) override {
    return socket_->Read(std::move(done), buffer, args);
  }
  bool Write(OnStatus done, io::SliceBuffer* data, WriteArgs args) override {
    return socket_->Write(std::move(done), data, std::move(args));
  }
  const io::EventEngine::ResolvedAddress& GetPeerAddress() const override {
    return socket_->GetPeerAddress();
  }
  const io::EventEngine::ResolvedAddress& GetLocalAddress() const override {
    return socket_->GetLocalAddress();
  }
  std::shared_ptr<TelemetryInfo> GetTelemetryInfo() const override {
    return socket_->GetTelemetryInfo();
  }
  void* QueryExtension(absl::string_view id) override { return socket_->QueryExtension(id); }

 private:
  const std::unique_ptr<Endpoint> socket_;
  const std::shared_ptr<std::atomic<int>> count_;
};

// gRPC's default engine, but for its listeners. It offers none of that engine's extensions, since
// gRPC would make its listeners through one of them.
class GatedEngine final : public io::EventEngine {
 public:
  GatedEngine(std::shared_ptr<ConnectionCounts> counts, int limit)
      : counts_(std::move(counts)), limit_(limit) {}

  absl::StatusOr<std::unique_ptr<Listener>> CreateListener(
      Listener::AcceptCallback accept, OnStatus on_shutdown, const io::EndpointConfig& config,
      std::unique_ptr<io::MemoryAllocatorFactory> allocators) override {
    auto admit = [accept = std::move(accept), counts = counts_, limit = limit_](
                     std::unique_ptr<Endpoint> socket, io::MemoryAllocator allocator) mutable {
      const bool is_unix = socket->GetLocalAddress().address()->sa_family == AF_UNIX;
      std::atomic<int>& count = is_unix ? counts->unix_socket : counts->tcp;
      int open = count;
      while (open < limit && !count.compare_exchange_weak(open, open + 1)) continue;
      if (open >= limit) return;
      accept(std::make_unique<CountedEndpoint>(std::move(socket),
                                               std::shared_ptr<std::atomic<int>>(counts, &count)),
             std::move(allocator));
    };
    return engine_->CreateListener(std::move(admit), std::move(on_shutdown), config,
                                   std::move(allocators));
  }

  ConnectionHandle Connect(OnConnectCallback done, const ResolvedAddress& address,
                           const io::EndpointConfig& config, io::MemoryAllocator allocator,
                           Duration timeout) override {
    return engine_->Connect(std::move(done), address, config, std::move(allocator), timeout);
  }
  bool CancelConnect(ConnectionHandle handle) override { return engine_->CancelConnect(handle); }
  bool IsWorkerThread() override { return engine_->IsWorkerThread(); }
  absl::StatusOr<std::unique_ptr<DNSResolver>> GetDNSResolver(
      const DNSResolver::ResolverOptions& options) override {
    return engine_->GetDNSResolver(options);
  }
  void Run(Closure* task) override { engine_->Run(task); }
  void Run(absl::AnyInvocable<void()> task) override { engine_->Run(std::move(task)); }
  TaskHandle RunAfter(Duration delay, Closure* task) override {
    return engine_->RunAfter(delay, task);
  }
  TaskHandle RunAfter(Duration delay, absl::AnyInvocable<void()> task) override {
    return engine_->RunAfter(delay, std::move(task));
  }
  bool Cancel(TaskHandle handle) override { return engine_->Cancel(handle); }

 private:
  const std::shared_ptr<io::EventEngine> engine_ = io::GetDefaultEventEngine();
  const std::shared_ptr<ConnectionCounts> counts_;
  const int limit_;
};

}  // namespace

std::shared_ptr<const ConnectionCounts> LimitConnections(grpc::ServerBuilder& builder, int limit) {
  auto counts = std::make_shared<ConnectionCounts>();
  builder.SetEventEngine(std::make_shared<GatedEngine>(counts, limit));
  return counts;
}

}  // namespace bevserve
