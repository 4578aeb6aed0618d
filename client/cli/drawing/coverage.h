// What of a grid each camera reaches.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "bevserve/v1/rig.pb.h"
#include "client/cli/drawing/canvas.h"
#include "kernels/geometry/projection.h"

namespace bevserve::cli {

struct Coverage {
  std::vector<int64_t> points;    // in the grid, for each camera
  std::vector<uint32_t> seen_by;  // for each cell of [Y,X], a bit for each camera
};

Coverage CoverageOf(const Projection& projection);

// The colour that DrawCoverage() gives a camera.
std::string_view ColourOf(size_t camera);

// From above: each cell in the mean colour of the cameras that reach it, and each camera in white.
absl::StatusOr<Canvas> DrawCoverage(const Coverage& coverage, const Projection& projection,
                                    const v1::Rig& rig);

}  // namespace bevserve::cli
