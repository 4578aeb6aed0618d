#include "server/app/reloader.h"

#include <malloc.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "common/quote.h"
#include "kernels/status_macros.h"
#include "server/loading/load_networks.h"
#include "server/loading/models_file.h"
#include "server/model/network_hash.h"

namespace bevserve {
namespace {

constexpr std::chrono::milliseconds kTick{50};

sigset_t Sighup() {
  sigset_t signals{};
  sigemptyset(&signals);
  sigaddset(&signals, SIGHUP);
  return signals;
}

bool TakeSighup() {
  const sigset_t signals = Sighup();
  const timespec no_wait{};
  return sigtimedwait(&signals, nullptr, &no_wait) == SIGHUP;
}

// Symbolic links are followed, since a ConfigMap's files change by a link's being moved.
FileStamps StampsOf(const std::vector<std::filesystem::path>& files) {
  FileStamps stamps;
  for (const std::filesystem::path& file : files) {
    struct stat facts{};  // all zeros for a file that is missing
    stat(file.c_str(), &facts);
    stamps.push_back(absl::StrCat(facts.st_ino, " ", facts.st_size, " ", facts.st_ctim.tv_sec, ".",
                                  facts.st_ctim.tv_nsec));
  }
  return stamps;
}

std::vector<std::filesystem::path> FilesOf(const std::filesystem::path& config,
                                           const std::vector<Model>& models) {
  std::vector<std::filesystem::path> files{config};
  for (const Model& model : models) {
    for (const NetworkSettings* network : model.settings.networks()) {
      std::ranges::move(FilesOfNetwork(network->path), std::back_inserter(files));
      std::ranges::copy(network->libraries, std::back_inserter(files));
      if (!network->scales_file.empty()) files.push_back(network->scales_file);
    }
  }
  return files;
}

void AddLibraries(const Model& model, OperatorLibraries& libraries) {
  for (const NetworkSettings* network : model.settings.networks()) {
    for (size_t i = 0; i < network->libraries.size(); ++i)
      libraries.emplace(network->libraries[i], network->library_hashes[i]);
  }
}

OperatorLibraries LibrariesOf(const std::vector<ModelHandle>& models) {
  OperatorLibraries libraries;
  for (const ModelHandle& model : models) AddLibraries(*model, libraries);
  return libraries;
}

bool IsSame(const Model& a, const Model& b) { return a.hash == b.hash && a.entry == b.entry; }

}  // namespace

void BlockSighup() {
  const sigset_t signals = Sighup();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

Reloader::Reloader(Options options, ModelRegistry& registry, Pipeline& pipeline, Metrics& metrics)
    : options_(std::move(options)),
      registry_(registry),
      pipeline_(pipeline),
      metrics_(metrics),
      files_{options_.config},
      libraries_(LibrariesOf(registry.models())),
      ticker_(kTick, [this] { Tick(); }) {}

void Reloader::Tick() {
  FreeUnused();
  const bool was_asked = TakeSighup();
  if (was_asked || FilesHaveSettled()) Reload(was_asked);
}

// Whether they differ from what was last read, and are the same as at the last look. One that is
// still being copied is therefore left alone.
bool Reloader::FilesHaveSettled() {
  if (options_.watch_seconds == 0 || SecondsSince(last_look_) < options_.watch_seconds)
    return false;
  last_look_ = Clock::now();
  const FileStamps before = std::exchange(last_seen_, StampsOf(files_));
  return last_seen_ == before && last_seen_ != last_read_;
}

void Reloader::Reload(bool was_asked) {
  if (options_.config.empty()) return spdlog::warn("SIGHUP reloads --config, which was not given");
  absl::StatusOr<bool> swapped;
  try {
    swapped = LoadAndSwap();
  } catch (const std::exception& error) {  // which would have stopped the server from starting
    swapped = absl::InternalError(error.what());
  }
  const absl::Status& status = swapped.status();
  const bool changed = swapped.value_or(false);
  const bool is_repeat = std::exchange(last_status_, status) == status && !changed;
  if (is_repeat && !was_asked) return;
  if (status.ok()) {
    spdlog::info("reloaded the models{}", changed ? "" : "; none had changed");
  } else {
    spdlog::error("keeping the old models: {}", status.message());
  }
  metrics_.RecordModelReload(status.ok());
}

// Returns whether anything changed.
absl::StatusOr<bool> Reloader::LoadAndSwap() {
  // An unreadable configuration may be waiting for a file that is not among those watched. Until
  // this one's files have been seen to stay the same, they too may have changed unnoticed.
  last_read_.reset();
  const FileStamps before = StampsOf(files_);
  BEV_ASSIGN_OR_RETURN(std::vector<Model> wanted, ReadModelsFile(options_.config));
  files_ = FilesOf(options_.config, wanted);
  const FileStamps stamps = StampsOf(files_);
  if (stamps == before) last_read_ = stamps;

  BEV_RETURN_IF_ERROR(AdmitLibraries(wanted));
  const std::vector<ModelHandle> old = registry_.models();
  std::vector<ModelHandle> models;
  std::vector<ModelHandle> loaded;
  for (Model& model : wanted) {
    const auto same = std::ranges::find_if(old, [&](const auto& m) { return IsSame(*m, model); });
    if (same != old.end()) {
      models.push_back(*same);
      continue;
    }
    BEV_RETURN_IF_ERROR(Load(model));
    loaded.push_back(models.emplace_back(std::make_shared<const Model>(std::move(model))));
  }
  if (models == old) return false;
  for (const ModelHandle& model : loaded) metrics_.AddModel(*model);
  registry_.Replace(std::move(models));
  return true;
}

// A library cannot be unloaded, so its old code would run under the new hash. Under another name it
// would register its operators a second time, which ends the process.
absl::Status Reloader::AdmitLibraries(const std::vector<Model>& models) {
  OperatorLibraries wanted;
  for (const Model& model : models) AddLibraries(model, wanted);
  if (libraries_.empty()) libraries_ = wanted;
  for (const auto& library : wanted) {
    if (libraries_.contains(library)) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("libraries: ", Printable(library.first.string()),
                     " is new or has changed, and operators that are loaded cannot be replaced; "
                     "restart the server"));
  }
  return absl::OkStatus();
}

absl::Status Reloader::Load(Model& model) const {
  const Backend& backend = *pipeline_.backends()[0];
  if (model.settings.history && !backend.is_host() && backend.memory().for_sequences == 0) {
    return Invalid("model ", model.name,
                   ": history: the GPU's pool has no room for it, since the server started with "
                   "neither a temporal model nor --history-mib");
  }
  return LoadNetworks(model, pipeline_.backends(), options_.plugin_folder);
}

void Reloader::FreeUnused() {
  for (ModelHandle& model : registry_.TakeUnused()) {
    pipeline_.Forget(*model);
    metrics_.RemoveModel(*model);
    model.reset();
    malloc_trim(0);
  }
}

}  // namespace bevserve
