#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/geometry/frustum.h"
#include "kernels/geometry/grid.h"
#include "kernels/geometry/lens.h"
#include "kernels/geometry/rig.h"
#include "kernels/geometry/view_transform.h"

namespace bevserve {

// A model's view transform bound to one calibration: all that a plan depends on.
struct Projection {
  FrustumShape shape;
  ImageSize input;
  Grid grid;
  std::vector<double> depths;
  std::vector<CameraProjection> cameras;
};

// Validates both arguments, and the number of points that they make together.
absl::StatusOr<Projection> MakeProjection(const ViewTransform& view, const Rig& rig);

// The projection's exact values as bytes. Equal keys mean equal plans.
std::string ExactKey(const Projection& projection);

}  // namespace bevserve
