#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "server/device/backend.h"
#include "server/exec/pipeline.h"
#include "server/frontend/rpc/rpc_options.h"
#include "server/telemetry/tracer.h"

namespace bevserve {

struct Flags {
  std::string listen = "127.0.0.1:50051";
  std::string metrics_listen = "127.0.0.1:9464";
  std::string config;
  double watch_seconds = 0;       // 0: only SIGHUP reloads
  bool reserves_history = false;  // --history-mib was given, so a reload may bring a temporal model
  std::string plugin_dir;         // empty: lib beside the program's folder
  std::string backend = "auto";
  std::vector<int> gpus{0};  // empty for all that are visible
  std::string log_format = "text";
  std::string log_level = "info";
  TracingOptions tracing;
  RpcOptions rpc;
  BackendOptions backend_options;
  PipelineOptions pipeline;
};

// Gives the flags, or an exit code once help, the version or an error has been printed.
std::variant<Flags, int> ParseFlags(int argc, const char* const* argv);

}  // namespace bevserve
