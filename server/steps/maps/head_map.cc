#include "server/steps/maps/head_map.h"

#include <cmath>

#include "absl/strings/match.h"
#include "common/quote.h"
#include "kernels/status_macros.h"
#include "server/steps/head/open.h"

namespace bevserve {
namespace {

constexpr int64_t kMostClasses = 256;  // what a byte can tell apart

absl::StatusOr<MapAxis> DescribeAxis(char letter, int64_t extent, const MapSettings& settings,
                                     const Grid& grid) {
  if (letter == 'c') return MapAxis{"class"};
  const Range range = RangeOf(settings.ranges, grid, letter - 'x');
  MapAxis described{{letter}, range.low, (range.high - range.low) / static_cast<double>(extent)};
  if (range.step == 0 || std::abs(range.step / described.cell_size - 1) < 1e-6) return described;
  return Invalid("grid: ", described.name, "_range: its step is ", range.step,
                 ", but the output's ", extent, " cells make it ", described.cell_size,
                 "; are `axes` in the right order?");
}

// `shape` has an extent for each of the axes.
ScoreReduction ReductionOf(const MapSettings& settings, const std::vector<int64_t>& shape) {
  ScoreReduction reduction{.is_argmax = settings.reduce == Reduce::kArgmax,
                           .threshold = static_cast<float>(settings.threshold)};
  const size_t class_axis = settings.axes.find('c');
  for (size_t i = 0; i < shape.size(); ++i) {
    if (i < class_axis) reduction.outer *= shape[i];
    if (i == class_axis) reduction.classes = static_cast<int>(shape[i]);
    if (i > class_axis) reduction.inner *= shape[i];
  }
  return reduction;
}

}  // namespace

absl::StatusOr<HeadMap> FindHeadMap(const MapSettings& settings, const Grid& grid,
                                    const std::vector<TensorSpec>& outputs,
                                    const SampleOutputs& sample) {
  const auto source = std::ranges::find(outputs, settings.from, &TensorSpec::name);
  if (source == outputs.end()) return MissingHeadOutput(Printable(settings.from), outputs);
  std::vector<int64_t> shape = source->shape;
  const bool has_batch_axis = shape.size() == settings.axes.size() + 1 && shape[0] == 1;
  if (has_batch_axis) shape.erase(shape.begin());
  if (shape.size() != settings.axes.size())
    return Invalid("axes: got ", settings.axes, ", but ", source->name, " is ", source->ToString());

  HeadMap map{*source, static_cast<size_t>(source - outputs.begin()), {}, {}, settings.classes};
  for (size_t i = 0; i < shape.size(); ++i) {
    BEV_ASSIGN_OR_RETURN(map.axes.emplace_back(),
                         DescribeAxis(settings.axes[i], shape[i], settings, grid));
  }
  ScoreReduction reduction = ReductionOf(settings, shape);
  // Without a class axis, the values may be classes themselves.
  if (absl::StrContains(settings.axes, 'c') && !map.classes.empty() &&
      std::ssize(map.classes) != reduction.classes)
    return Invalid("classes: got ", map.classes.size(), ", but ", source->name, " has ",
                   reduction.classes);
  if (settings.reduce == Reduce::kNone) {
    if (has_batch_axis) map.axes.insert(map.axes.begin(), {"batch"});
    return map;
  }

  const std::optional<DType> dtype = source->dtype();
  if (!dtype)
    return Invalid("from: ", source->name, " is ", source->ToString(), "; it must be fp32 or fp16");
  reduction.dtype = *dtype;
  if (!reduction.is_argmax && !settings.threshold_is_stated &&
      LookLikeProbabilities(sample[map.output])) {
    return Invalid("threshold is missing: ", source->name,
                   " holds only values in 0..1, so the "
                   "default of 0, which is for logits, would set every cell; give one such as 0.5");
  }
  if (reduction.is_argmax) {
    if (reduction.classes > kMostClasses)
      return Invalid("from: ", source->name, " has ", reduction.classes, " classes; the most is ",
                     kMostClasses);
    const auto class_axis = static_cast<ptrdiff_t>(settings.axes.find('c'));
    shape.erase(shape.begin() + class_axis);
    map.axes.erase(map.axes.begin() + class_axis);
  }
  map.spec = {settings.name, kBevUint8, shape};
  map.reduction = reduction;
  return map;
}

}  // namespace bevserve
