#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "kernels/geometry/image.h"
#include "kernels/geometry/lens.h"
#include "kernels/geometry/transform.h"

namespace bevserve {

// In metres. The camera's own axes are x right, y down and z forward.
struct Camera {
  std::string name;
  ImageSize size;
  Affine2 intrinsics;
  Lens lens;
  Affine3 camera_to_ego;
  // Set when the caller has already resized and cropped: it replaces the model's preprocessing.
  std::optional<Affine2> image_to_input;
};

struct Rig {
  std::vector<Camera> cameras;
  Affine3 ego_to_grid;
  bool stationary = false;  // the ego frame never moves in the world
};

// `cameras[2] (CAM_LEFT)`: how every message names a camera.
std::string CameraLabel(size_t index, absl::string_view name);

// Checks counts, names and sizes, and that each map is finite and invertible. An error names the
// camera and the field.
absl::Status Validate(const Rig& rig);

// The same check for one map. The error leaves the field's name to the caller.
absl::Status CheckInvertible(const Affine2& map);
absl::Status CheckInvertible(const Affine3& map);

}  // namespace bevserve
