#include "server/validation/outputs.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_join.h"
#include "common/quote.h"
#include "kernels/status_macros.h"
#include "server/core/dense.h"
#include "server/model/networks.h"

namespace bevserve {
namespace {

// The first cell that [low, high) overlaps, and how many.
absl::StatusOr<std::pair<int, int>> CellsIn(const char* name, const Axis& axis, double low,
                                            double high) {
  constexpr double kSlack = 1e-6;  // of a cell, so that a border in decimals counts as on it
  const double first = std::max(std::floor((low - axis.low) / axis.step + kSlack), 0.0);
  const double end =
      std::min<double>(std::ceil((high - axis.low) / axis.step - kSlack), axis.cells);
  if (low < high && first < end)
    return std::pair(static_cast<int>(first), static_cast<int>(end - first));
  return Invalid("region: ", name, " from ", low, " to ", high,
                 " holds no cell; the grid runs from ", axis.low, " to ",
                 axis.low + axis.cells * axis.step);
}

absl::StatusOr<GridWindow> ReadWindow(const RegionOfInterest& region, const Grid& grid) {
  BEV_ASSIGN_OR_RETURN(const auto x, CellsIn("x", grid.x, region.x_low, region.x_high));
  BEV_ASSIGN_OR_RETURN(const auto y, CellsIn("y", grid.y, region.y_low, region.y_high));
  const auto [rows, columns] = grid.axes == Axes::kYX ? std::pair(y, x) : std::pair(x, y);
  return GridWindow{rows.first, columns.first, rows.second, columns.second};
}

absl::Status ReadGridForm(const OutputRequest& request, const Grid& grid, OutputChoice& choice) {
  Packing packing{.window = {0, 0, grid.rows(), grid.columns()},
                  .sparse = request.encoding == Encoding::kSparse,
                  .int8 = request.dtype == RequestedType::kInt8};
  if (!packing.sparse && !CheckDense(request.encoding).ok())
    return Invalid("encoding: got ", request.encoding, "; give DENSE or SPARSE");
  if (request.dtype != RequestedType::kUnspecified && !packing.int8) {
    const absl::StatusOr<DType> dtype = ReadDType(request.dtype);
    if (!dtype.ok()) return Invalid(dtype.status().message(), ", or INT8");
    choice.grid_format.dtype = *dtype;
  }
  BEV_ASSIGN_OR_RETURN(packing.layout, ReadLayout(request.layout, Layout::kChannelsFirst));
  choice.grid_format.layout = packing.sparse ? Layout::kChannelsLast : packing.layout;
  if (request.region) {
    BEV_ASSIGN_OR_RETURN(packing.window, ReadWindow(*request.region, grid));
  }
  if (packing.sparse || packing.int8 || request.region.has_value())
    choice.grid_format.packing = packing;
  return absl::OkStatus();
}

const std::string& NameOf(const OutputOffer* offer) { return offer->spec.name; }

absl::StatusOr<OutputChoice> ReadOutput(const OutputRequest& request,
                                        const std::vector<const OutputOffer*>& offered,
                                        const Grid& grid) {
  const std::string_view name = request.name.empty() ? kGridName : request.name;
  const auto found = std::ranges::find(offered, name, NameOf);
  if (found == offered.end()) {
    const std::string names = absl::StrJoin(
        offered, ", ",
        [](std::string* out, const OutputOffer* offer) { out->append(NameOf(offer)); });
    return Invalid("name: got ", Quote(name), "; this model has ", Printable(names));
  }
  OutputChoice choice{*found};
  if (choice.offer->origin == Origin::kPool) {
    BEV_RETURN_IF_ERROR(ReadGridForm(request, grid, choice));
    return choice;
  }
  BEV_RETURN_IF_ERROR(CheckDense(request.encoding));
  for (const auto& [field, given] :
       {std::pair{"dtype", request.dtype != RequestedType::kUnspecified},
        {"layout", request.layout != RequestedLayout::kUnspecified},
        {"region", request.region.has_value()}}) {
    if (given) return Invalid(field, ": only the grid's can be chosen");
  }
  return choice;
}

absl::Status CheckSourcesAreInReply(const std::vector<OutputChoice>& choices, const Model& model) {
  for (const OutputChoice& choice : choices) {
    if (!choice.offer->is_made_in_reply) continue;
    for (const size_t index : choice.offer->made_from) {
      const OutputOffer* source = &model.head->offers[index];
      if (std::ranges::count(choices, source, &OutputChoice::offer) == 0)
        return Invalid("outputs: ", NameOf(choice.offer), " goes with ", NameOf(source),
                       "; ask for that too");
    }
  }
  return absl::OkStatus();
}

Output JoinedGridOutput(const Frame& frame) {
  const Model& model = *frame.model;
  const Grid& grid = frame.projection.grid;
  const int64_t channels =
      model.grid_network ? model.grid_network->output.channels : frame.channels;
  return {Origin::kJoin,
          {std::string(kJoinedGridName),
           kBevFloat32,
           {channels * grid.levels() * (model.earlier_grids() + 1), grid.rows(), grid.columns()}},
          Layout::kChannelsFirst};
}

}  // namespace

absl::StatusOr<std::vector<OutputChoice>> ReadOutputs(std::span<const OutputRequest> requests,
                                                      const Model& model) {
  if (requests.empty()) return std::vector<OutputChoice>(1);
  const std::vector<const OutputOffer*> offered = OutputsOf(model);
  std::vector<OutputChoice> choices;
  for (const OutputRequest& request : requests) {
    const std::string label = absl::StrCat("outputs[", choices.size(), "].");
    BEV_ASSIGN_OR_RETURN(const OutputChoice choice,
                         Within(label, ReadOutput(request, offered, model.view.grid)));
    if (std::ranges::count(choices, choice.offer, &OutputChoice::offer) > 0) {
      return Invalid(label, "name: ", NameOf(choice.offer), " is asked for twice");
    }
    choices.push_back(choice);
  }
  BEV_RETURN_IF_ERROR(CheckSourcesAreInReply(choices, model));
  return choices;
}

bool JoinsGrids(const std::vector<OutputChoice>& choices) {
  return std::ranges::any_of(choices, [](const OutputChoice& choice) {
    return choice.offer->origin == Origin::kJoin || choice.offer->origin == Origin::kHead;
  });
}

bool KeepsHistory(const Model& model, const std::vector<OutputChoice>& choices) {
  const std::optional<HistorySettings>& history = model.settings.history;
  return history && (history->is_stereo || JoinsGrids(choices));
}

bool IsSequence(const Model& model, const std::vector<OutputChoice>& choices) {
  return KeepsHistory(model, choices) ||
         std::ranges::any_of(choices,
                             [](const OutputChoice& choice) { return choice.offer->is_stateful; });
}

absl::Status AddOutputs(const std::vector<OutputChoice>& choices, Frame& frame) {
  const Model& model = *frame.model;
  if (frame.joins_grids && (model.grid_network || model.head) &&
      frame.channels != model.channels()) {
    return Invalid("inputs: features has ", frame.channels, " channels, but the ",
                   model.grid_network ? "grid network" : "head", " takes ", model.channels());
  }
  if (frame.history_only) return absl::OkStatus();
  for (const OutputChoice& choice : choices) {
    const OutputOffer& offer = *choice.offer;
    if (offer.origin == Origin::kPool) {
      frame.AddGridOutput(choice.grid_format);
    } else if (offer.origin == Origin::kJoin) {
      frame.AddOutput(JoinedGridOutput(frame));
    } else if (offer.origin == Origin::kHead) {
      frame.AddOutput({offer.origin, offer.spec, offer.layout, &offer});
    } else if (std::holds_alternative<ImageInputs>(frame.inputs)) {
      frame.AddOutput({offer.origin, offer.spec.WithRows(frame.projection.shape.cameras),
                       offer.layout, &offer});
    } else {
      return Invalid("inputs: the output ", offer.spec.name,
                     " comes from the encoder, which needs images");
    }
  }
  return absl::OkStatus();
}

}  // namespace bevserve
