#pragma once

#include <array>
#include <optional>

#include "absl/status/statusor.h"
#include "kernels/geometry/grid.h"
#include "server/model/yaml_values.h"

namespace bevserve {

// A `grid`: where an output's cells are, if not where the model's are. It has x, y and z, each with
// a step of 0 if none was given.
using OutputRanges = std::array<std::optional<Range>, 3>;

absl::StatusOr<OutputRanges> ParseOutputRanges(const YAML::Node& node);

// `axis` is 0 for x.
Range RangeOf(const OutputRanges& ranges, const Grid& grid, size_t axis);

}  // namespace bevserve
