#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "kernels/geometry/distortion.h"

namespace bevserve {

// Fails on a wrong number of coefficients, or one that the model cannot have.
absl::StatusOr<Lens> MakeLens(LensModel model, const std::vector<double>& coefficients);

}  // namespace bevserve
