#include "server/steps/boxes/head_maps.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "kernels/status_macros.h"
#include "server/steps/boxes/velocities.h"
#include "server/steps/head/open.h"

namespace bevserve {
namespace {

struct MapKind {
  const char* name;
  int planes;  // 0 for one for each of the task's classes
};

// In the order of BoxMap.
constexpr std::array<MapKind, static_cast<size_t>(BoxMap::kCount)> kMapKinds{
    {{"heatmap", 0}, {"reg", 2}, {"height", 1}, {"dim", 3}, {"rot", 2}, {"vel", 2}}};

// The first map sets the size of all.
absl::Status CheckMap(const TensorSpec& map, int planes, BoxDecoding& decoding) {
  std::vector<int64_t> shape = map.shape;
  if (shape.size() == 4 && shape[0] == 1) shape.erase(shape.begin());
  if (!map.dtype() || shape.size() != 3 || shape[0] != planes) {
    return Invalid(map.name, " is ", map.ToString(), "; it must be fp32 or fp16, and [1, ", planes,
                   ", rows, columns]");
  }
  if (const int64_t values = shape[0] * shape[1] * shape[2];
      values < 1 || values >> BoxLimits::kIndexBits != 0)
    return Invalid(map.name, " has ", values, " values; a map has 1 to 2^", BoxLimits::kIndexBits,
                   " - 1");
  if (decoding.rows == 0) {
    decoding.rows = static_cast<int>(shape[1]);
    decoding.columns = static_cast<int>(shape[2]);
  }
  if (shape[1] == decoding.rows && shape[2] == decoding.columns) return absl::OkStatus();
  return Invalid(map.name, " is ", map.ToString(), ", but 0.heatmap has ", decoding.rows, " x ",
                 decoding.columns, " cells");
}

// A head's maps cover the ground that its grid does, at whatever resolution.
absl::Status CheckCoder(const BoxDecoding& decoding, const OutputRanges& ranges, const Grid& grid) {
  for (size_t axis = 0; axis < 2; ++axis) {
    const int cells =
        (decoding.axes == Axes::kYX) == (axis == 0) ? decoding.columns : decoding.rows;
    const double cell = decoding.cell_size[axis];
    const double low = decoding.origin[axis];
    const double high = low + cells * cell;
    const Range wanted = RangeOf(ranges, grid, axis);
    if (std::max(std::abs(low - wanted.low), std::abs(high - wanted.high)) < cell / 4) continue;
    const char* name = axis == 0 ? "x" : "y";
    return Invalid("coder: it spreads the maps' ", cells, " cells from ", name, " = ", low, " to ",
                   high, " m, but the grid spans ", wanted.low, " to ", wanted.high,
                   "; check pc_range, voxel_size and out_size_factor. If the head does change the "
                   "range, say so under boxes: grid: {",
                   name, "_range: [", low, ", ", high, "]}");
  }
  return absl::OkStatus();
}

absl::Status CheckHeatmaps(const BoxSettings& settings, const BoxHead& head,
                           const SampleOutputs& sample) {
  std::vector<float> heat;
  for (const BoxHead::TaskOutputs& task : head.outputs) {
    const std::vector<float>& values =
        sample[task[static_cast<size_t>(BoxMap::kHeatmap)].value_or(0)];
    heat.insert(heat.end(), values.begin(), values.end());
  }
  if (settings.decoding.heatmap_is_scores && HasValueOutsideUnitRange(heat))
    return Invalid(
        "heatmap: it is `scores`, but the head returns values outside 0..1; give logits");
  if (settings.heatmap_is_stated || !LookLikeProbabilities(heat)) return absl::OkStatus();
  return Invalid(
      "heatmap is missing: the head's heat maps hold only values in 0..1, as if it ended in "
      "a sigmoid; give `heatmap: scores`, or `heatmap: logits` if they need one yet");
}

absl::Status CheckVelocities(const std::optional<HistorySettings>& history, const BoxHead& head,
                             const std::vector<TensorSpec>& outputs) {
  const auto has_velocity = [](const BoxHead::TaskOutputs& task) {
    return task[static_cast<size_t>(BoxMap::kVel)].has_value();
  };
  if (std::ranges::any_of(head.outputs, has_velocity))
    BEV_RETURN_IF_ERROR(CheckSpacingIsStated(history));
  if (std::ranges::all_of(head.outputs, has_velocity)) return absl::OkStatus();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = outputs[i].name;
    const auto uses_it = [&](const BoxHead::TaskOutputs& task) {
      return std::ranges::count(task, i) > 0;
    };
    BoxDecoding sized = head.decoding;
    if (std::ranges::any_of(head.outputs, uses_it) || !CheckMap(outputs[i], 2, sized).ok())
      continue;
    if (absl::ascii_isdigit(name.front()) || absl::StrContainsIgnoreCase(name, "vel")) {
      return Invalid("the head's output ", name,
                     " is not used, and velocities would be 0; name it "
                     "as 0.vel under the head's `outputs`, or as `other` if it is no velocity");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<BoxHead> FindBoxMaps(const Model& model, const BoxSettings& settings,
                                    const std::vector<TensorSpec>& outputs,
                                    const SampleOutputs& sample) {
  const auto find = [&](const std::string& name) {
    return std::ranges::find(outputs, name, &TensorSpec::name);
  };
  BoxHead head{settings.decoding};
  head.decoding.axes = model.view.grid.axes;
  const int tasks = head.decoding.task_count;
  for (int task = 0; task < tasks; ++task) {
    BoxHead::TaskOutputs& indices = head.outputs.emplace_back();
    for (size_t map = 0; map < kMapKinds.size(); ++map) {
      const auto [kind, planes] = kMapKinds[map];
      const std::string name = absl::StrCat(task, ".", kind);
      const auto output = find(name);
      if (output == outputs.end() && static_cast<BoxMap>(map) == BoxMap::kVel) continue;
      if (output == outputs.end()) return MissingHeadOutput(name, outputs);
      BEV_RETURN_IF_ERROR(CheckMap(*output, planes > 0 ? planes : head.decoding.tasks[task].classes,
                                   head.decoding));
      indices[map] = output - outputs.begin();
    }
  }
  if (const std::string extra = absl::StrCat(tasks, ".heatmap"); find(extra) != outputs.end())
    return Invalid("tasks: got ", tasks, ", but the head also has ", extra);
  BEV_RETURN_IF_ERROR(CheckCoder(head.decoding, settings.ranges, model.view.grid));
  BEV_RETURN_IF_ERROR(CheckHeatmaps(settings, head, sample));
  BEV_RETURN_IF_ERROR(CheckVelocities(model.settings.history, head, outputs));
  return head;
}

}  // namespace bevserve
