#pragma once

#include <cstdint>
#include <string>
#include <variant>

#include "server/backend/backend.h"
#include "server/pipeline/pipeline.h"

namespace bevserve {

struct Flags {
  std::string listen = "127.0.0.1:50051";
  std::string metrics_listen = "127.0.0.1:9464";
  std::string config;
  std::string plugin_dir;  // empty: lib beside the program's folder
  std::string backend = "auto";
  std::string log_format = "text";
  std::string log_level = "info";
  int64_t max_message_bytes = 256 * kMiB;
  BackendOptions backend_options;
  PipelineOptions pipeline;
};

// Gives the flags, or an exit code once help, the version or an error has been printed.
std::variant<Flags, int> ParseFlags(int argc, const char* const* argv);

}  // namespace bevserve
