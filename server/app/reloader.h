#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "server/core/ticker.h"
#include "server/exec/pipeline.h"
#include "server/model/registry.h"
#include "server/telemetry/metrics.h"

namespace bevserve {

// Keeps SIGHUP for the reloader. Call it before any other thread starts.
void BlockSighup();

// What a file was like, as far as can be told without reading it.
using FileStamps = std::vector<std::string>;

// Each one's path and hash.
using OperatorLibraries = std::set<std::pair<std::filesystem::path, std::string>>;

// Reads the configuration again on SIGHUP, or when its files change. It loads the models that
// differ beside the old ones, swaps them all at once, and frees each old one after its last frame.
// All of that happens on a thread of its own.
class Reloader {
 public:
  struct Options {
    std::filesystem::path config;  // empty if the presets are served
    std::filesystem::path plugin_folder;
    double watch_seconds = 0;  // 0 leaves the files unwatched
  };

  // The other three must outlive it.
  Reloader(Options options, ModelRegistry& registry, Pipeline& pipeline, Metrics& metrics);

 private:
  void Tick();
  bool FilesHaveSettled();
  void Reload(bool was_asked);
  absl::StatusOr<bool> LoadAndSwap();
  absl::Status AdmitLibraries(const std::vector<Model>& models);
  absl::Status Load(Model& model) const;
  void FreeUnused();

  const Options options_;
  ModelRegistry& registry_;
  Pipeline& pipeline_;
  Metrics& metrics_;
  std::vector<std::filesystem::path> files_;  // that the last readable configuration named
  OperatorLibraries libraries_;               // that the process may have loaded
  FileStamps last_seen_;
  std::optional<FileStamps> last_read_;  // empty if the next look must read them, changed or not
  Clock::time_point last_look_ = Clock::now();
  absl::Status last_status_;
  Ticker ticker_;
};

}  // namespace bevserve
