// The floor for a call: a gRPC server in another process that answers with bytes it has ready.
// Prints the latency and the rate as JSON. With no options, gRPC has its default settings.
#include <grpcpp/grpcpp.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <array>
#include <atomic>
#include <iostream>
#include <mutex>
#include <thread>

#include "bevserve/v1/service.grpc.pb.h"
#include "client/cli/bench/percentile.h"
#include "proto/transport.h"
#include "server/core/stages.h"

namespace bevserve::bench {
namespace {

struct Options {
  size_t request_bytes = 0;
  size_t reply_bytes = 0;
  int clients = 1;
  int channels = 0;
  double seconds = 2;
  std::string listen = "127.0.0.1:0";
  bool tuned = false;
  bool keep_memory = false;
  std::vector<std::pair<std::string, int>> arguments;
};

class Echo final : public v1::BevService::CallbackService {
 public:
  explicit Echo(size_t bytes) : reply_(std::string(bytes, 'r')) {}

  grpc::ServerUnaryReactor* Infer(grpc::CallbackServerContext* context,
                                  const v1::InferRequest* /*request*/,
                                  v1::InferResponse* response) override {
    response->add_results()->add_outputs()->set_data(reply_);
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(grpc::Status::OK);
    return reactor;
  }

 private:
  absl::Cord reply_;
};

// Sends its port down `link`, and serves until the other end closes.
int Serve(const Options& options, int link) {
  Echo echo(options.reply_bytes);
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort(options.listen, grpc::InsecureServerCredentials(), &port)
      .RegisterService(&echo)
      .SetMaxReceiveMessageSize(-1);
  for (const auto& [name, value] : options.arguments) builder.AddChannelArgument(name, value);
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  return server && write(link, &port, sizeof(port)) > 0 && read(link, &port, 1) == 0 ? 0 : 1;
}

int Call(const Options& options, const std::string& target) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  for (const auto& [name, value] : options.arguments) arguments.SetInt(name, value);
  std::vector<std::unique_ptr<v1::BevService::Stub>> stubs(options.channels > 0 ? options.channels
                                                                                : options.clients);
  for (auto& stub : stubs)
    stub = v1::BevService::NewStub(
        grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments));
  v1::InferRequest request;
  request.add_frames()->add_inputs()->set_data(absl::Cord(std::string(options.request_bytes, 'q')));

  constexpr double kWarmUp = 0.4;
  const Clock::time_point start = Clock::now();
  std::mutex mutex;
  std::vector<double> times;
  std::atomic<bool> failed = false;
  const auto client = [&](int index) {
    while (SecondsSince(start) < kWarmUp + options.seconds) {
      const Clock::time_point sent = Clock::now();
      grpc::ClientContext context;
      v1::InferResponse response;
      if (!stubs[index % stubs.size()]->Infer(&context, request, &response).ok()) failed = true;
      const std::scoped_lock lock(mutex);
      if (SecondsSince(start) > kWarmUp) times.push_back(1e3 * SecondsSince(sent));
    }
  };
  std::vector<std::jthread> clients(options.clients);
  for (int i = 0; i < options.clients; ++i) clients[i] = std::jthread(client, i);
  clients.clear();
  std::cout << R"({"p50": )" << cli::Percentile(times, 0.5) << R"(, "p99": )"
            << cli::Percentile(times, 0.99) << R"(, "per_second": )"
            << static_cast<double>(times.size()) / (SecondsSince(start) - kWarmUp) << "}\n";
  return failed ? 1 : 0;
}

int Main(int argc, char** argv) {
  Options options;
  CLI::App app("Times a gRPC echo over loopback.");
  app.add_option("REQUEST_BYTES", options.request_bytes)->required();
  app.add_option("REPLY_BYTES", options.reply_bytes)->required();
  app.add_option("--clients", options.clients)->check(CLI::Range(1, 1024));
  app.add_option("--channels", options.channels, "For all clients; the default is one each");
  app.add_option("--seconds", options.seconds);
  app.add_option_function<std::string>(
      "--unix", [&](const std::string& path) { options.listen = "unix:" + path; },
      "A socket's path, in place of TCP");
  app.add_flag("--tuned", options.tuned, "With bevserve's channel arguments");
  app.add_flag("--keep-memory", options.keep_memory, "With its allocator settings");
  app.add_option("--set", options.arguments, "Another channel argument's name and value");
  CLI11_PARSE(app, argc, argv);
  if (options.tuned)
    options.arguments.insert(options.arguments.end(), kTransportTuning.begin(),
                             kTransportTuning.end());
  if (options.keep_memory) KeepFreedMemory();

  std::array<int, 2> link{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, link.data()) != 0) return 1;
  const pid_t server = fork();
  close(link[server == 0 ? 0 : 1]);
  if (server == 0) return Serve(options, link[1]);
  int port = 0;
  if (read(link[0], &port, sizeof(port)) <= 0) return 1;
  const int code =
      Call(options, options.listen.starts_with("unix:") ? options.listen
                                                        : "127.0.0.1:" + std::to_string(port));
  close(link[0]);
  waitpid(server, nullptr, 0);
  return code;
}

}  // namespace
}  // namespace bevserve::bench

int main(int argc, char** argv) try {
  return bevserve::bench::Main(argc, argv);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
