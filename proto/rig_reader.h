#pragma once

#include "absl/status/statusor.h"
#include "bevserve/v1/rig.pb.h"
#include "kernels/geometry/rig.h"

namespace bevserve {

// Converts and validates. An error names the camera and the field.
absl::StatusOr<Rig> ReadRig(const v1::Rig& message);

// Folds each camera's ego pose into its camera_to_ego. Poses of `dropped` cameras are passed over.
absl::Status ApplyEgoMotion(const v1::EgoMotion& motion, Rig& rig,
                            const std::vector<std::string>& dropped);

// The index of the camera with this name. The error lists those that the rig has.
absl::StatusOr<size_t> FindCamera(const Rig& rig, std::string_view name);

}  // namespace bevserve
