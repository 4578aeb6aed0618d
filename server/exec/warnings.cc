#include "server/exec/warnings.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"

namespace bevserve {
namespace {

// Beyond any vehicle, and short of a real mounting given in millimetres.
constexpr double kImplausibleMetres = 100;

std::string WhyOutside(const Camera& camera) {
  const Vec3 position = Translation(camera.camera_to_ego);
  const double distance = std::hypot(position.x, position.y, position.z);
  if (distance < kImplausibleMetres) return "check camera_to_ego, intrinsics and ego_to_grid";
  return absl::StrCat("camera_to_ego puts it ", std::round(distance),
                      " m from the origin; is it in millimetres?");
}

}  // namespace

void AddWarnings(const Frame& frame, const std::vector<int64_t>& points_per_camera,
                 const FrameFlags& flags, std::vector<Warning>& warnings) {
  if (std::ranges::max(points_per_camera) == 0) {
    warnings.push_back({WarningKind::kEmptyGrid, "no point fell in the grid, so it is all zeros"});
  }
  for (size_t i = 0; i < points_per_camera.size(); ++i) {
    const Camera& camera = frame.rig.cameras[i];
    const auto warn = [&](WarningKind kind, const auto&... text) {
      warnings.push_back({kind, absl::StrCat(CameraLabel(i, camera.name), text...), camera.name});
    };
    if (points_per_camera[i] == 0) {
      warn(WarningKind::kCameraOutsideGrid, " reaches no cell: ", WhyOutside(camera));
    }
    if (!IsRotation(camera.camera_to_ego)) {
      warn(WarningKind::kNotARotation,
           ".camera_to_ego is not a rotation and a translation; scales and flips belong in "
           "ego_to_grid");
    }
  }
  if (flags.points != 0)
    warnings.push_back({WarningKind::kNonFinite, "points with NaN or infinity were left out"});
  if (flags.head_outputs != 0)
    warnings.push_back({WarningKind::kNonFinite, "there is NaN or infinity in the head's outputs"});
}

}  // namespace bevserve
