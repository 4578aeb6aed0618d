#include "server/model/load_head.h"

#include <algorithm>
#include <set>

#include "kernels/quote.h"
#include "server/core/frame.h"
#include "server/model/box_head.h"
#include "server/model/head_maps.h"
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

// Gives each of the head's outputs a name, and checks that no two of the model's have the same.
absl::Status NameOutputs(const ModelSettings& settings, std::vector<TensorSpec>& outputs) {
  std::set<std::string_view> taken{kGridName, kInputName, kDepthName, kFeaturesName};
  if (settings.boxes) taken.insert(kBoxesName);
  if (settings.history || settings.grid_network) taken.insert(kJoinedGridName);
  for (size_t i = 0; i < outputs.size(); ++i) {
    std::string& name = outputs[i].name;
    if (name.empty()) name = absl::StrCat("output", i);
    if (!CheckName(name).ok() || !taken.insert(name).second) {
      return Invalid("the name of its output ", Quote(name),
                     " is taken or not plain; give others under `outputs`");
    }
  }
  for (const MapSettings& map : settings.maps) {
    if (std::ranges::count(settings.maps, map.name, &MapSettings::name) > 1 ||
        (map.reduce != Reduce::kNone && taken.contains(map.name)))
      return Invalid("maps: the name ", map.name, " is taken");
  }
  return absl::OkStatus();
}

}  // namespace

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
  BEV_RETURN_IF_ERROR(NameOutputs(model.settings, head->outputs));

  const Grid& grid = model.view.grid;
  if (const std::optional<BoxSettings>& boxes = model.settings.boxes) {
    BEV_ASSIGN_OR_RETURN(
        BoxHead maps, Within("boxes: ", FindBoxMaps(model, *boxes, head->outputs, opened.sample)));
    head->boxes = std::make_unique<BoxHead>(std::move(maps));
  }
  for (const MapSettings& map : model.settings.maps) {
    BEV_ASSIGN_OR_RETURN(
        head->maps.emplace_back(),
        Within("maps: " + map.name + ": ", FindHeadMap(map, grid, head->outputs, opened.sample)));
  }
  return head;
}

}  // namespace bevserve
