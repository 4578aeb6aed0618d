#include "server/app/serve.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <atomic>
#include <filesystem>

#include "common/tls_exit.h"
#include "kernels/status_macros.h"
#include "proto/transport.h"
#include "server/app/reloader.h"
#include "server/app/stop_request.h"
#include "server/core/build_info.h"
#include "server/core/failure.h"
#include "server/frontend/rpc/descriptor_limit.h"
#include "server/frontend/rpc_server.h"
#include "server/loading/load_networks.h"
#include "server/loading/models_file.h"
#include "server/telemetry/http_server.h"
#include "server/telemetry/metrics.h"

namespace bevserve {
namespace {

// For calls that were cancelled to end.
constexpr double kTeardownSeconds = 1;

absl::StatusOr<Backends> OpenGpus(const Flags& flags, const BackendOptions& options) {
  BEV_ASSIGN_OR_RETURN(const int visible, CountGpus());
  std::vector<int> gpus = flags.gpus;
  for (int gpu = 0; flags.gpus.empty() && gpu < visible; ++gpu) gpus.push_back(gpu);
  Backends backends;
  for (const int gpu : gpus) {
    BEV_ASSIGN_OR_RETURN(backends.emplace_back(), MakeCudaBackend(options, gpu));
  }
  return backends;
}

absl::StatusOr<Backends> ChooseBackends(const Flags& flags, const std::vector<Model>& models) {
  BackendOptions options = flags.backend_options;
  if (flags.reserves_history ||
      std::ranges::any_of(models, [](const Model& m) { return m.settings.history.has_value(); }))
    options.sequence_bytes = flags.pipeline.history_bytes;
  if (flags.backend != "cpu") {
    absl::StatusOr<Backends> gpus = OpenGpus(flags, options);
    if (flags.backend == "cuda" || !Is(Failure::kNoGpu, gpus.status()))
      return Within("the cuda back end cannot start: ", std::move(gpus));
    spdlog::warn("{}, so frames are computed on the CPU; --backend cuda would refuse to start",
                 gpus.status().message());
  }
  Backends cpu;
  cpu.push_back(MakeCpuBackend());
  return cpu;
}

std::filesystem::path PluginFolder(const Flags& flags) {
  if (!flags.plugin_dir.empty()) return std::filesystem::absolute(flags.plugin_dir);
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib";
}

void LogJpegDecoder(const absl::Status& engines) {
  if (engines.ok()) {
    spdlog::info(
        "JPEG is decoded by the GPU's engines, with libjpeg-turbo for files that they cannot take");
  } else {
    spdlog::info("JPEG is decoded by libjpeg-turbo, since {}", engines.message());
  }
}

}  // namespace

absl::Status Serve(const Flags& flags) {
  LeaveOpenSslAtExit();
  KeepFreedMemory();
  // Each heap creeps up to a peak of its own, so many take more memory. With one, an overloaded
  // server's threads queue for it, and it serves half as much.
  mallopt(M_ARENA_MAX, 32);
  BlockSighup();
  StopRequest stop(flags.rpc.grace_seconds + kTeardownSeconds);
  if (const absl::Status raised = RaiseDescriptorLimit(); !raised.ok())
    spdlog::warn("{}", raised.message());
  BEV_ASSIGN_OR_RETURN(const Address rpc_address, Within("--listen: ", ParseAddress(flags.listen)));
  BEV_ASSIGN_OR_RETURN(const Address http_address,
                       Within("--metrics-listen: ", ParseAddress(flags.metrics_listen)));
  BEV_ASSIGN_OR_RETURN(std::vector<Model> models,
                       flags.config.empty() ? Presets() : ReadModelsFile(flags.config));

  BEV_ASSIGN_OR_RETURN(Backends backends, ChooseBackends(flags, models));
  for (const std::unique_ptr<Backend>& backend : backends)
    spdlog::info("bevserve {}, back end {} on {}", Version(), backend->name(), backend->device());
  for (Model& model : models)
    BEV_RETURN_IF_ERROR(LoadNetworks(model, backends, PluginFolder(flags)));
  PipelineOptions options = flags.pipeline;
  options.video.plugin_folder = PluginFolder(flags);
  options.warm_jpeg =
      std::ranges::any_of(models, [](const Model& m) { return m.encoder != nullptr; });
  ModelRegistry registry(std::move(models));
  options.on_device_lost = [&stop](const absl::Status& cause) { stop.Fail(cause); };
  // Declared first, so that they outlive the jobs that the pipeline answers as it is destroyed.
  std::unique_ptr<Metrics> metrics;
  std::unique_ptr<Tracer> tracer;
  BEV_ASSIGN_OR_RETURN(const auto pipeline, Pipeline::Create(std::move(backends), options));
  for (size_t i = 0; i < pipeline->backends().size(); ++i) {
    LogJpegDecoder(pipeline->resources(i).jpeg_engines.status());
    spdlog::info("{}", pipeline->video()->Describe(i));
  }
  spdlog::info("self-test passed on {} lanes of {} slots", pipeline->stats().lanes.size(),
               options.slots_per_lane);
  metrics = std::make_unique<Metrics>(
      registry.models(), *pipeline, flags.backend == "auto" && pipeline->backends()[0]->is_host());
  tracer = Tracer::Start(flags.tracing, *metrics);
  std::unique_ptr<RpcServer> rpc;  // outlives the probes, which use it once `started` is set
  std::atomic<bool> started = false;
  const auto ready = [&] { return started && !stop.requested() && rpc->accepts_connections(); };
  BEV_ASSIGN_OR_RETURN(
      const auto http,
      HttpServer::Start(http_address,
                        {.metrics = [&] { return metrics->Scrape(); }, .ready = ready}));
  if (const auto warning = Exposure(rpc_address, flags.rpc.access)) spdlog::warn("{}", *warning);
  stop.Serving();
  BEV_ASSIGN_OR_RETURN(
      rpc, RpcServer::Start(rpc_address, flags.rpc, registry, *pipeline, *metrics, tracer.get()));
  const Reloader reloader({flags.config, PluginFolder(flags), flags.watch_seconds}, registry,
                          *pipeline, *metrics);
  started = true;
  spdlog::info("ready: gRPC on {}, metrics on {}", rpc->address().ToString(),
               http->address().ToString());

  stop.Wait();
  spdlog::info("stopping");
  rpc->Stop(flags.rpc.grace_seconds);
  if (!stop.cause().ok()) ExitAtOnce(stop.cause());
  return absl::OkStatus();
}

}  // namespace bevserve
