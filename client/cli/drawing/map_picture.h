#pragma once

#include "absl/status/statusor.h"
#include "bevserve/v1/rig.pb.h"
#include "bevserve/v1/tensor.pb.h"
#include "client/cli/drawing/canvas.h"

namespace bevserve::cli {

// Whether the output has x and y axes, and holds classes: as integers, or along a class axis.
bool IsClassMap(const v1::Tensor& output);

// Draws such an output from above, with a legend. Of voxels it shows the highest that is not empty,
// and the lower that is, the darker.
absl::StatusOr<Canvas> DrawClassMap(const v1::Tensor& output, const v1::Rig& rig);

}  // namespace bevserve::cli
