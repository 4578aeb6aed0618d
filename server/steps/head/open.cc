#include "server/steps/head/open.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/quote.h"
#include "server/core/frame.h"
#include "server/steps/head_memory.h"
#include "spdlog/spdlog.h"

namespace bevserve {
namespace {

// For one row, of `channels` in each level.
std::vector<int64_t> GridShapeFor(const NetworkSettings& settings, const Grid& grid,
                                  int64_t channels) {
  if (settings.is_volume) return {1, channels, grid.levels(), grid.rows(), grid.columns()};
  return ImageShape(1, grid.levels() * channels, grid.rows(), grid.columns(), settings.layout);
}

GridForm FormOf(const NetworkSettings& settings, const TensorSpec& spec, int channels) {
  GridForm form{spec.dtype().value_or(DType::kFloat32), GridOrder::kChannelsFirst, channels};
  if (settings.layout == Layout::kChannelsLast) form.order = GridOrder::kChannelsLast;
  if (settings.is_volume) form.order = GridOrder::kVolume;
  return form;
}

// Unless the user chose the batch sizes, a GPU has `better_sizes` if they pass the batch check.
// Otherwise the network takes one grid at a time.
absl::StatusOr<OpenedNetwork> OpenForGrids(const Model& model, const NetworkSettings& settings,
                                           int64_t channels, const std::vector<int>& better_sizes,
                                           LoadingContext context) {
  if (channels == 0)
    return Invalid("a model with a ", context.role, " and no encoder needs `channels`");
  std::vector<WantedInput> wanted{{"",
                                   settings.dtype,
                                   GridShapeFor(settings, model.view.grid, channels),
                                   {.low = -1, .high = 1}}};
  std::ranges::transform(settings.inputs, std::back_inserter(wanted), WantedFor);
  if (!settings.batch_sizes.empty())
    return OpenNetwork(settings, wanted, settings.batch_sizes, context);
  const bool on_gpu = !context.backends[0]->is_host() && settings.provider != "cpu";
  if (on_gpu && !better_sizes.empty()) {
    absl::StatusOr<OpenedNetwork> opened = OpenNetwork(settings, wanted, better_sizes, context);
    const auto was_checked = [](const TensorSpec& output) { return output.dtype().has_value(); };
    if (opened.ok() && std::ranges::all_of(opened->copies[0]->outputs(), was_checked))
      return opened;
    spdlog::info(
        "model {}: the {} will take one grid at a time, since it cannot be shown to be right in "
        "batches ({}); `batch: 1` skips this test",
        model.name, context.role,
        opened.ok() ? "an output is not floating-point" : Printable(opened.status().message()));
  }
  return OpenNetwork(settings, wanted, {1}, context);
}

// Whether the model has another output of this offer's name.
bool IsNameTaken(const Model& model, const std::vector<OutputOffer>& offers, size_t index) {
  const std::string& name = offers[index].spec.name;
  const bool has_joined_grid = model.settings.history || model.settings.grid_network;
  return std::ranges::count(std::array{kGridName, kInputName, kDepthName, kFeaturesName}, name) >
             0 ||
         (model.encoder &&
          std::ranges::count(std::views::values(model.encoder->further_outputs), name) > 0) ||
         (has_joined_grid && name == kJoinedGridName) ||
         std::any_of(offers.begin(), offers.begin() + static_cast<ptrdiff_t>(index),
                     [&](const OutputOffer& other) { return other.spec.name == name; });
}

absl::Status AddOffers(const Model& model, const SampleOutputs& sample, HeadNetwork& head) {
  for (size_t i = 0; const ExtraInput& input : model.head_inputs()) {
    const TensorSpec& spec = head.copies[0]->inputs()[++i];
    if (input.looks_back()) continue;
    head.extra_inputs.emplace_back(InputOffer::For::kHead, spec).spec.name = input.name;
  }
  for (size_t i = 0; i < head.outputs.size(); ++i) {
    const std::string& name = head.outputs[i].name;
    head.offers.push_back({.spec = head.outputs[i]});
    BEV_RETURN_IF_ERROR(CheckOutputName(name, IsNameTaken(model, head.offers, i)));
  }
  for (const StepAfterHead& step : model.settings.after_head) {
    const size_t first = head.offers.size();
    BEV_RETURN_IF_ERROR(Within(step.key + ": ", step.attach(model, sample, head)));
    for (size_t i = first; i < head.offers.size(); ++i) {
      if (IsNameTaken(model, head.offers, i))
        return Invalid(
            step.key, ": the name ", head.offers[i].spec.name,
            " is taken by another output; rename that one under its network's `outputs`");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadNetwork(std::string_view key, NetworkRole role,
                                        const YAML::Node& value,
                                        const std::filesystem::path& folder,
                                        std::optional<NetworkSettings>& out) {
  BEV_ASSIGN_OR_RETURN(NetworkSettings network, ParseNetwork(value, role, folder));
  return absl::StrCat(key, " ", CanonicalText(out.emplace(std::move(network))), "\n");
}

}  // namespace

absl::StatusOr<std::string> ReadGridNetwork(const YAML::Node& value,
                                            const std::filesystem::path& folder,
                                            ModelSettings& settings) {
  return ReadNetwork("grid_network", NetworkRole::kGridNetwork, value, folder,
                     settings.grid_network);
}

absl::StatusOr<std::string> ReadHead(const YAML::Node& value, const std::filesystem::path& folder,
                                     ModelSettings& settings) {
  return ReadNetwork("head", NetworkRole::kHead, value, folder, settings.head);
}

absl::StatusOr<std::shared_ptr<GridNetwork>> LoadGridNetwork(const Model& model,
                                                             const NetworkSettings& settings,
                                                             LoadingContext context) {
  // Grids that are pooled again all go through it together.
  const std::optional<HistorySettings>& history = model.settings.history;
  std::vector<int> better_sizes;
  if (history && history->frames > 0 && history->align == Alignment::kPool)
    better_sizes = {1, history->frames + 1};

  auto network = std::make_shared<GridNetwork>();
  BEV_ASSIGN_OR_RETURN(OpenedNetwork opened,
                       OpenForGrids(model, settings, model.channels(), better_sizes, context));
  network->copies = std::move(opened.copies);
  network->has_chosen_batch_sizes = !settings.batch_sizes.empty();
  network->input = FormOf(settings, network->copies[0]->inputs()[0], model.channels());

  const std::vector<TensorSpec>& outputs = network->copies[0]->outputs();
  const std::optional<DType> dtype = outputs[0].dtype();
  const int64_t channels =
      dtype ? outputs[0].bytes() / SizeOf(*dtype) / model.view.grid.cells() : 0;
  if (outputs.size() != 1 || channels < 1 ||
      outputs[0].shape != GridShapeFor(settings, model.view.grid, channels)) {
    return Invalid("it returns ", Names(outputs),
                   "; it must return one grid in fp32 or fp16, which differs from its input, ",
                   network->copies[0]->inputs()[0].ToString(), ", only in its channels");
  }
  network->output = FormOf(settings, outputs[0], static_cast<int>(channels));
  return network;
}

absl::StatusOr<std::shared_ptr<HeadNetwork>> LoadHead(const Model& model,
                                                      const NetworkSettings& settings,
                                                      LoadingContext context) {
  // Behind an encoder that batches, a head does too if it can: the ResNet-50 example's takes twice
  // as long over one grid as over each of four.
  std::vector<int> better_sizes;
  if (model.encoder && model.encoder->copies[0]->merges_callers()) better_sizes = {1, 2, 3, 4};
  const int channels = model.grid_network ? model.grid_network->output.channels : model.channels();

  auto head = std::make_shared<HeadNetwork>();
  BEV_ASSIGN_OR_RETURN(
      OpenedNetwork opened,
      OpenForGrids(model, settings, int64_t{channels} * (model.earlier_grids() + 1), better_sizes,
                   context));
  head->copies = std::move(opened.copies);
  head->has_chosen_batch_sizes = !settings.batch_sizes.empty();
  head->input = FormOf(settings, head->copies[0]->inputs()[0], channels);
  BEV_ASSIGN_OR_RETURN(head->outputs, NamedOutputs(*head->copies[0], settings));
  for (size_t i = 0; i < head->outputs.size(); ++i)
    head->outputs[i].name = NameForClients(head->outputs, i);
  BEV_RETURN_IF_ERROR(FindMemories(model, settings, *head));
  BEV_RETURN_IF_ERROR(AddOffers(model, opened.sample, *head));
  return head;
}

absl::Status MissingHeadOutput(const std::string& name, const std::vector<TensorSpec>& outputs) {
  const std::string names = absl::StrJoin(
      outputs, ", ", [](std::string* out, const TensorSpec& spec) { out->append(spec.name); });
  return Invalid("the head has no output named ", name, "; name them under its `outputs`. It has ",
                 Printable(names));
}

}  // namespace bevserve
