#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "bevserve/v1/rig.pb.h"
#include "kernels/geometry/rig.h"

namespace bevserve {

// For messages that list the choices.
inline constexpr std::string_view kLensNames =
    "plumb_bob, rational_polynomial, equidistant, unified, double_sphere, radial_polynomial, "
    "ftheta";

// Converts and validates. An error names the camera and the field.
absl::StatusOr<Rig> ReadRig(const v1::Rig& message);

// An invertible 4x4 or 3x4 matrix, row by row.
absl::StatusOr<Affine3> ReadPose(const google::protobuf::RepeatedField<double>& values);

}  // namespace bevserve
