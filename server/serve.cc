#include "server/serve.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <mutex>

#include "absl/strings/str_join.h"
#include "kernels/status_macros.h"
#include "proto/transport.h"
#include "server/config/build_info.h"
#include "server/config/models_file.h"
#include "server/network/load.h"
#include "server/rpc/rpc_server.h"
#include "server/telemetry/http_server.h"
#include "server/telemetry/metrics.h"

namespace bevserve {
namespace {

// Blocks the stop signals in this thread and those that it starts, so that Wait() alone sees them.
class StopRequest {
 public:
  StopRequest() {
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGINT);
    sigaddset(&signals_, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  }

  // From any thread.
  void Fail(const absl::Status& cause) {
    const std::scoped_lock lock(mutex_);
    cause_.Update(cause);
    kill(getpid(), SIGTERM);
  }

  absl::Status Wait() {
    int signal = 0;
    sigwait(&signals_, &signal);
    const std::scoped_lock lock(mutex_);
    return cause_;
  }

 private:
  sigset_t signals_{};
  std::mutex mutex_;
  absl::Status cause_;  // guarded by mutex_
};

absl::StatusOr<std::unique_ptr<Backend>> ChooseBackend(const Flags& flags) {
  if (flags.backend == "cpu") return MakeCpuBackend();
  absl::StatusOr<std::unique_ptr<Backend>> cuda = MakeCudaBackend(flags.backend_options);
  if (flags.backend == "auto" && absl::IsNotFound(cuda.status())) {
    spdlog::warn("{}, so frames are computed on the CPU; --backend cuda would refuse to start",
                 cuda.status().message());
    return MakeCpuBackend();
  }
  return Within("the cuda back end cannot start: ", std::move(cuda));
}

absl::Status LoadModels(const Flags& flags, Backend& backend, std::vector<Model>& models) {
  const std::filesystem::path plugins =
      flags.plugin_dir.empty()
          ? std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib"
          : std::filesystem::absolute(flags.plugin_dir);
  for (Model& model : models) {
    BEV_RETURN_IF_ERROR(LoadNetworks(model, backend, plugins));
    spdlog::info("model {} has hash {}", model.name, model.hash);
    if (!model.encoder) continue;
    spdlog::info("model {} has an encoder of {} depths and {} channels, warm for batches of {}",
                 model.name, model.view.depths.size(), model.channels(),
                 absl::StrJoin(model.encoder->network->batch_sizes(), ", "));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Serve(const Flags& flags) {
  StopRequest stop;
  KeepFreedMemory();
  BEV_ASSIGN_OR_RETURN(const Address rpc_address, Within("--listen: ", ParseAddress(flags.listen)));
  BEV_ASSIGN_OR_RETURN(const Address http_address,
                       Within("--metrics-listen: ", ParseAddress(flags.metrics_listen)));
  BEV_ASSIGN_OR_RETURN(std::vector<Model> models,
                       flags.config.empty() ? Presets() : ReadModelsFile(flags.config));

  BEV_ASSIGN_OR_RETURN(std::unique_ptr<Backend> backend, ChooseBackend(flags));
  spdlog::info("bevserve {}, back end {} on {}", Version(), backend->name(), backend->device());
  spdlog::info("JPEG is decoded by {}", backend->jpeg_decoder());
  BEV_RETURN_IF_ERROR(LoadModels(flags, *backend, models));
  PipelineOptions options = flags.pipeline;
  options.warm_jpeg =
      std::ranges::any_of(models, [](const Model& m) { return m.encoder != nullptr; });
  options.on_device_lost = [&stop](const absl::Status& cause) { stop.Fail(cause); };
  // Declared first, so that it outlives the jobs that the pipeline answers as it is destroyed.
  std::unique_ptr<Metrics> metrics;
  BEV_ASSIGN_OR_RETURN(const auto pipeline, Pipeline::Create(std::move(backend), options));
  spdlog::info("self-test passed on {} lanes of {} slots", options.lanes, options.slots_per_lane);
  metrics = std::make_unique<Metrics>(models, *pipeline);
  std::atomic<bool> ready = false;
  BEV_ASSIGN_OR_RETURN(
      const auto http,
      HttpServer::Start(http_address, {.metrics = [&] { return metrics->Scrape(); },
                                       .ready = [&] { return ready.load(); }}));
  BEV_ASSIGN_OR_RETURN(const auto rpc, RpcServer::Start(rpc_address, flags.max_message_bytes,
                                                        models, *pipeline, *metrics));
  ready = true;
  spdlog::info("ready: gRPC on {}, metrics on {}", rpc->address().ToString(),
               http->address().ToString());

  absl::Status cause = stop.Wait();
  ready = false;
  spdlog::info("stopping");
  return cause;
}

}  // namespace bevserve
