#include "server/steps/output_ranges.h"

namespace bevserve {
namespace {

absl::StatusOr<Range> ParseExtent(const YAML::Node& node) {
  BEV_ASSIGN_OR_RETURN(const std::vector<double> values, ListOf(ParseNumber)(node));
  if (values.size() < 2 || values.size() > 3 || values[0] >= values[1])
    return Invalid("give [low, high], with low below high, and optionally the step");
  return Range{values[0], values[1], values.size() == 3 ? values[2] : 0};
}

}  // namespace

absl::StatusOr<OutputRanges> ParseOutputRanges(const YAML::Node& node) {
  const std::vector<std::string_view> keys{"x_range", "y_range", "z_range"};
  BEV_ASSIGN_OR_RETURN(const Mapping grid, Mapping::Read(node, keys));
  OutputRanges ranges;
  for (size_t i = 0; i < keys.size(); ++i)
    BEV_RETURN_IF_ERROR(grid.Take(keys[i], ParseExtent, ranges[i]));
  return ranges;
}

Range RangeOf(const OutputRanges& ranges, const Grid& grid, size_t axis) {
  const Axis cells = std::array{grid.x, grid.y, grid.z}[axis];
  return ranges[axis].value_or(Range{cells.low, cells.low + cells.cells * cells.step});
}

}  // namespace bevserve
