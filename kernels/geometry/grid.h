#pragma once

#include "absl/status/statusor.h"
#include "kernels/geometry/cells.h"

namespace bevserve {

// Fails, naming the axis, unless each range is a whole number of steps and within the limits.
absl::StatusOr<Grid> MakeGrid(Range x, Range y, Range z, Axes axes = Axes::kYX,
                              Rounding rounding = Rounding::kTruncate);

}  // namespace bevserve
