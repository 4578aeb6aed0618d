#include "server/config/flags.h"

#include <CLI/CLI.hpp>

#include "server/config/build_info.h"

namespace bevserve {
namespace {

constexpr int64_t kMostMiB = int64_t{1} << 20;

void AddMiB(CLI::App& app, const char* name, int64_t& bytes, const char* help, int64_t least = 1,
            int64_t most = kMostMiB) {
  app.add_option_function<int64_t>(
         name, [&bytes](int64_t mib) { bytes = mib * kMiB; }, help)
      ->check(CLI::Range(least, most))
      ->default_str(std::to_string(bytes / kMiB));
}

}  // namespace

std::variant<Flags, int> ParseFlags(int argc, const char* const* argv) {
  Flags flags;
  PipelineOptions& pipeline = flags.pipeline;
  CLI::App app("Serves bird's-eye-view grids from multi-camera frames over gRPC.", "bevserve");
  app.option_defaults()->always_capture_default();
  app.set_version_flag("--version", std::string(Version()));

  app.add_option("--listen", flags.listen, "HOST:PORT for gRPC; port 0 takes a free one");
  app.add_option("--metrics-listen", flags.metrics_listen,
                 "HOST:PORT for /metrics, /livez and /readyz");
  app.add_option("--config", flags.config, "A models.yaml; without it, every preset is served");
  app.add_option("--backend", flags.backend, "auto uses the CPU only where there is no usable GPU")
      ->check(CLI::IsMember({"auto", "cuda", "cpu"}));
  app.add_option("--plugin-dir", flags.plugin_dir,
                 "Where the network runtimes' plug-ins are; default ../lib from the program");
  app.add_option_function<std::string>(
         "--jpeg-decoder",
         [&](const std::string& word) { flags.backend_options.hardware_jpeg = word == "auto"; },
         "auto uses the GPU's JPEG engines where it has them; cpu gives Pillow's pixels")
      ->check(CLI::IsMember({"auto", "cpu"}))
      ->default_str("auto");
  app.add_option("--log-format", flags.log_format, "The log goes to standard error")
      ->check(CLI::IsMember({"text", "json"}));
  app.add_option("--log-level", flags.log_level, "debug logs every frame")
      ->check(CLI::IsMember({"debug", "info", "warning", "error"}));

  app.add_option("--lanes", pipeline.lanes, "CUDA streams that compute at once")
      ->check(CLI::Range(1, 64));
  app.add_option("--slots-per-lane", pipeline.slots_per_lane,
                 "Pinned input buffers in a lane; 2 overlaps copies with compute")
      ->check(CLI::Range(1, 2));
  app.add_option("--threads", pipeline.threads,
                 "Threads that decode images, and compute on the CPU; 0 is one a core")
      ->check(CLI::Range(0, 1024));
  app.add_option("--queue-frames", pipeline.queue.frames,
                 "Frames that may wait for a lane, and so the largest batch")
      ->check(CLI::Range(1, 1 << 16));
  AddMiB(app, "--queue-mib", pipeline.queue.input_bytes, "Request bytes that may wait for a lane");
  AddMiB(app, "--max-message-mib", flags.max_message_bytes, "The largest request", 1, 2047);
  AddMiB(app, "--output-pool-mib", pipeline.output_bytes, "Pinned memory for replies not yet sent");
  AddMiB(app, "--device-pool-mib", flags.backend_options.device_pool_bytes,
         "The cap on GPU memory for frames and plans", 32);
  AddMiB(app, "--plan-cache-mib", pipeline.plan_cache_bytes,
         "Memory for cached plans; 0 is no cache", 0);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error);
  }
  return flags;
}

}  // namespace bevserve
