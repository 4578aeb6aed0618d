#include "server/loading/load_networks.h"

#include <spdlog/spdlog.h>

#include "absl/strings/str_join.h"
#include "common/quote.h"
#include "server/steps/encoder/open.h"
#include "server/steps/head/open.h"

namespace bevserve {
namespace {

void LogLoaded(const Model& model) {
  spdlog::info("model {} has hash {}", model.name, model.hash);
  if (model.head && model.head->copies[0]->merges_callers()) {
    spdlog::info("model {} has a head that is warm for batches of {}", model.name,
                 absl::StrJoin(model.head->copies[0]->batch_sizes(), ", "));
  }
  if (!model.encoder) return;
  spdlog::info("model {} has an encoder of {} depths and {} channels, warm for batches of {}",
               model.name, model.view.depths.size(), model.channels(),
               absl::StrJoin(model.encoder->copies[0]->batch_sizes(), ", "));
}

}  // namespace

absl::Status LoadNetworks(Model& model, const Backends& backends,
                          const std::filesystem::path& plugin_folder) {
  const auto context = [&](std::string_view role) {
    return LoadingContext{backends, plugin_folder, model.name, role};
  };
  const auto where = [&](const char* role, const NetworkSettings& settings) {
    return absl::StrCat("model ", model.name, ": ", role, " ", Printable(settings.path.string()),
                        ": ");
  };
  if (model.settings.encoder == Encoder::kNetwork) {
    BEV_ASSIGN_OR_RETURN(model.encoder, Within(where("encoder", model.settings.encoder_network),
                                               LoadEncoder(model, context("encoder"))));
    model.settings.channels = model.encoder->channels;
  }
  if (const std::optional<NetworkSettings>& network = model.settings.grid_network) {
    BEV_ASSIGN_OR_RETURN(model.grid_network,
                         Within(where("grid_network", *network),
                                LoadGridNetwork(model, *network, context("grid network"))));
  }
  if (const std::optional<NetworkSettings>& head = model.settings.head) {
    BEV_ASSIGN_OR_RETURN(model.head,
                         Within(where("head", *head), LoadHead(model, *head, context("head"))));
  }
  LogLoaded(model);
  return absl::OkStatus();
}

}  // namespace bevserve
