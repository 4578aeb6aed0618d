#pragma once

#include "absl/status/statusor.h"
#include "bevserve/v1/model.pb.h"
#include "bevserve/v1/rig.pb.h"
#include "bevserve/v1/tensor.pb.h"
#include "client/cli/drawing/canvas.h"

namespace bevserve::cli {

// Draws a grid as a TopView, whatever its axes. A colour grid is drawn in its colours, and any
// other as a heat map of each cell's norm over channels and levels.
absl::StatusOr<Canvas> DrawGrid(const v1::Tensor& tensor, const v1::Grid& grid, const v1::Rig& rig,
                                double brightness = 1);

}  // namespace bevserve::cli
