#include "server/app/flags.h"

#include <CLI/CLI.hpp>
#include <filesystem>

#include "absl/strings/numbers.h"
#include "server/core/build_info.h"

namespace bevserve {
namespace {

constexpr double kDay = 86400;
constexpr int64_t kMostMiB = int64_t{1} << 20;

void AddMiB(CLI::App& app, const char* name, int64_t& bytes, const char* help, int64_t least = 1,
            int64_t most = kMostMiB) {
  app.add_option_function<int64_t>(
         name, [&bytes](int64_t mib) { bytes = mib * kMiB; }, help)
      ->check(CLI::Range(least, most))
      ->default_str(std::to_string(bytes / kMiB));
}

std::vector<int> ParseGpus(const std::vector<std::string>& words) {
  std::vector<int> gpus;
  if (words == std::vector<std::string>{"all"}) return gpus;
  for (const std::string& word : words) {
    if (!absl::SimpleAtoi(word, &gpus.emplace_back()) || gpus.back() < 0) {
      throw CLI::ValidationError("--gpus", "give numbers such as 0,1, or all");
    }
  }
  return gpus;
}

void AddPipelineFlags(CLI::App& app, PipelineOptions& pipeline, BackendOptions& backend) {
  app.add_option("--lanes", pipeline.lanes, "CUDA streams that compute at once")
      ->check(CLI::Range(1, 64));
  app.add_option("--slots-per-lane", pipeline.slots_per_lane,
                 "Pinned input buffers in a lane; 2 overlaps copies with compute")
      ->check(CLI::Range(1, 2));
  app.add_option("--threads", pipeline.threads,
                 "Threads that decode images, and compute on the CPU; 0 is one a core")
      ->check(CLI::Range(0, 1024));
  app.add_option("--poll-microseconds", pipeline.poll_microseconds,
                 "How long one thread polls for a GPU's next frame before it sleeps")
      ->check(CLI::Range(0, 1'000'000));
  app.add_option("--queue-frames", pipeline.queue.frames,
                 "Frames that may wait for a lane, and so the largest batch")
      ->check(CLI::Range(1, 1 << 16));
  AddMiB(app, "--queue-mib", pipeline.queue.input_bytes, "Request bytes that may wait for a lane");
  AddMiB(app, "--work-mib", pipeline.queue.work_bytes,
         "Host memory for the frames being worked on");
  AddMiB(app, "--output-pool-mib", pipeline.output_bytes, "Pinned memory for replies not yet sent");
  AddMiB(app, "--device-pool-mib", backend.device_pool_bytes,
         "The cap on GPU memory for frames and plans", 32);
  AddMiB(app, "--history-mib", pipeline.history_bytes,
         "Memory on each device for temporal models' earlier frames");
  AddMiB(app, "--video-mib", pipeline.video.decoder_bytes,
         "Memory on each device for video decoders; 0 is a quarter of a GPU's, and 2048 on the CPU",
         0);
  AddMiB(app, "--plan-cache-mib", pipeline.plan_cache_bytes,
         "Memory for cached plans; 0 is no cache", 0);
  app.add_option(
         "--lane-timeout-seconds", pipeline.lane_timeout_seconds,
         "A frame with no progress for longer has hung; 0 is 30 on a GPU and 600 on the CPU")
      ->check(CLI::Range(0.0, kDay));
}

void AddTracingFlags(CLI::App& app, TracingOptions& tracing) {
  const auto is_url = [](const std::string& text) {
    const bool fits = text.empty() || text.starts_with("http://") || text.starts_with("https://");
    return fits ? "" : "give an OTLP/HTTP address, such as http://collector:4318";
  };
  app.add_option("--otlp-endpoint", tracing.endpoint,
                 "Sends traces to this collector, by OTLP over HTTP")
      ->envname("BEVSERVE_OTLP_ENDPOINT")
      ->check(is_url);
  app.add_option(
         "--trace-ratio", tracing.ratio,
         "The share of frames to trace, where their call has no traceparent; the default is all")
      ->check(CLI::Range(0.0, 1.0));
}

void AddRpcFlags(CLI::App& app, RpcOptions& rpc) {
  AddMiB(app, "--max-message-mib", rpc.max_message_bytes, "The largest request", 1, 2047);
  AddMiB(app, "--receive-mib", rpc.receive_bytes,
         "All requests in memory, whole or not; 0 is --queue-mib and four of the largest", 0);
  const auto absolute = [](const std::string& path) {
    return path.empty() ? path : std::filesystem::absolute(path).string();
  };
  app.add_option("--unix-socket", rpc.unix_socket, "Also serve gRPC at this path")
      ->transform(absolute);
  app.add_option("--shared-memory-socket", rpc.shared_memory_socket,
                 "Offer shared memory to whoever can write to this path")
      ->transform(absolute);
  AddMiB(app, "--shared-memory-mib", rpc.shared_memory_bytes, "Pinned memory shared with clients");
  AddMiB(app, "--shared-gpu-memory-mib", rpc.shared_gpu_memory_bytes,
         "GPU memory shared with clients, by the same socket; 0 offers none", 0);
  app.get_option("--shared-gpu-memory-mib")->needs("--shared-memory-socket");
  app.add_option("--max-streams", rpc.max_streams, "Streams open at once")
      ->check(CLI::Range(1, 1 << 16));
  app.add_option("--max-sequences", rpc.max_sequences,
                 "Sequences of the Open Inference Protocol that are open at once")
      ->check(CLI::Range(1, 1 << 16));
  app.add_option("--sequence-idle-seconds", rpc.sequence_idle_seconds,
                 "One that is on no stream expires after this long without a frame")
      ->check(CLI::Range(0.1, kDay));
  app.add_option("--stall-seconds", rpc.stall_seconds,
                 "The time that a client has to finish a unary request, or to take a reply")
      ->check(CLI::Range(0.1, kDay));
  app.add_option("--grace-seconds", rpc.grace_seconds, "The time that open calls get at shutdown")
      ->check(CLI::Range(0.0, kDay));
  app.add_option("--max-connection-age-seconds", rpc.connection_age_seconds,
                 "Makes clients reconnect, and so find new replicas, unless they would lose by it; "
                 "0 is never")
      ->check(CLI::Range(0.0, kDay));

  // An unset variable in a script must not turn a protection off.
  const auto add_file = [&](const char* name, std::string& path, const char* help) {
    return app.add_option(name, path, help)->check(CLI::ExistingFile);
  };
  CLI::Option* certificate =
      add_file("--tls-cert", rpc.access.certificate, "The server's certificate chain, in PEM form");
  certificate->needs(add_file("--tls-key", rpc.access.key, "Its private key")->needs(certificate));
  add_file("--tls-client-ca", rpc.access.client_authority,
           "Demands a client certificate that one of these has signed")
      ->needs(certificate);
  add_file("--token-file", rpc.access.tokens, "Demands one of these bearer tokens, one a line");
}

}  // namespace

std::variant<Flags, int> ParseFlags(int argc, const char* const* argv) {
  Flags flags;
  CLI::App app("Serves bird's-eye-view grids from multi-camera frames over gRPC.", "bevserve");
  app.option_defaults()->always_capture_default();
  app.set_version_flag("--version", std::string(Version()));

  app.add_option("--listen", flags.listen, "HOST:PORT for gRPC; port 0 takes a free one")
      ->envname("BEVSERVE_LISTEN");
  app.add_option("--metrics-listen", flags.metrics_listen,
                 "HOST:PORT for /metrics, /livez and /readyz")
      ->envname("BEVSERVE_METRICS_LISTEN");
  CLI::Option* config =
      app.add_option("--config", flags.config,
                     "A models.yaml, which SIGHUP reloads; without it, every preset is served");
  app.add_option("--watch-config-seconds", flags.watch_seconds,
                 "How often to look for changes to it and its networks, and reload; 0 is never")
      ->check(CLI::Range(0.0, kDay))
      ->needs(config);
  app.add_option("--backend", flags.backend, "auto uses the CPU only where there is no usable GPU")
      ->check(CLI::IsMember({"auto", "cuda", "cpu"}));
  app.add_option_function<std::vector<std::string>>(
         "--gpus", [&](const auto& words) { flags.gpus = ParseGpus(words); },
         "Which of the visible GPUs to use: numbers with commas between, or all")
      ->delimiter(',')
      ->default_str("0");
  app.add_option("--plugin-dir", flags.plugin_dir,
                 "Where the plug-ins are; default ../lib from the program");
  app.add_option_function<std::string>(
         "--jpeg-decoder",
         [&](const std::string& word) {
           if (word == "auto") return;
           flags.pipeline.steps.open_jpeg_engines = [](const Backend& /*backend*/) {
             return absl::NotFoundError("--jpeg-decoder is cpu");
           };
         },
         "auto uses the GPU's JPEG engines where it has them; cpu gives Pillow's pixels")
      ->check(CLI::IsMember({"auto", "cpu"}))
      ->default_str("auto");
  app.add_option_function<std::string>(
         "--video-decoder",
         [&](const std::string& word) { flags.pipeline.video.use_hardware = word == "auto"; },
         "auto uses the GPU's NVDEC units where it has them; cpu uses the libavcodec plug-in")
      ->check(CLI::IsMember({"auto", "cpu"}))
      ->default_str("auto");
  app.add_option_function<std::string>(
         "--pool-kernel",
         [&](const std::string& word) { flags.pipeline.steps.strips = word == "auto"; },
         "auto uses tensor cores where they are quicker; gather never does")
      ->check(CLI::IsMember({"auto", "gather"}))
      ->default_str("auto");
  app.add_option("--log-format", flags.log_format, "The log goes to standard error")
      ->check(CLI::IsMember({"text", "json"}));
  app.add_option("--log-level", flags.log_level, "debug logs every frame")
      ->check(CLI::IsMember({"debug", "info", "warning", "error"}));

  AddPipelineFlags(app, flags.pipeline, flags.backend_options);
  AddRpcFlags(app, flags.rpc);
  AddTracingFlags(app, flags.tracing);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error);
  }
  flags.reserves_history = app.count("--history-mib") > 0;
  return flags;
}

}  // namespace bevserve
