#include "kernels/geometry/rig.h"

#include <cmath>

#include "common/quote.h"
#include "kernels/limits.h"
#include "kernels/status_macros.h"

namespace bevserve {
namespace {

template <typename Affine>
absl::Status CheckMap(const Affine& map) {
  for (size_t r = 0; r < map.m.size(); ++r) {
    for (size_t c = 0; c < map.m[r].size(); ++c) {
      if (!std::isfinite(map.m[r][c])) {
        return Invalid("row ", r, ", column ", c, " is ", map.m[r][c],
                       "; every value must be finite");
      }
    }
  }
  if (!Inverse(map)) return Invalid("the matrix is singular; was it left unfilled?");
  return absl::OkStatus();
}

absl::Status CheckSide(const char* field, int pixels) {
  if (pixels >= 1 && pixels <= kMaxImageSide) return absl::OkStatus();
  return Invalid(field, ": ", pixels, " is not between 1 and ", kMaxImageSide, " pixels");
}

absl::Status ValidateCamera(const Rig& rig, size_t index) {
  const Camera& camera = rig.cameras[index];
  if (camera.name.empty() || camera.name.size() > size_t{kMaxCameraNameBytes}) {
    return Invalid("name: has ", camera.name.size(), " bytes; give 1 to ", kMaxCameraNameBytes);
  }
  for (size_t other = 0; other < index; ++other) {
    if (rig.cameras[other].name == camera.name) {
      return Invalid("name: cameras[", other, "] has it too; names must differ");
    }
  }
  BEV_RETURN_IF_ERROR(CheckSide("width", camera.size.width));
  BEV_RETURN_IF_ERROR(CheckSide("height", camera.size.height));
  BEV_RETURN_IF_ERROR(Within("intrinsics: ", CheckMap(camera.intrinsics)));
  BEV_RETURN_IF_ERROR(Within("camera_to_ego: ", CheckMap(camera.camera_to_ego)));
  return camera.image_to_input ? Within("image_to_input: ", CheckMap(*camera.image_to_input))
                               : absl::OkStatus();
}

}  // namespace

std::string CameraLabel(size_t index, absl::string_view name) {
  return absl::StrCat("cameras[", index, "] (", Printable(name), ")");
}

absl::Status CheckInvertible(const Affine2& map) { return CheckMap(map); }
absl::Status CheckInvertible(const Affine3& map) { return CheckMap(map); }

absl::Status Validate(const Rig& rig) {
  if (rig.cameras.empty() || rig.cameras.size() > size_t{kMaxCameras}) {
    return Invalid("cameras: got ", rig.cameras.size(), "; a rig has 1 to ", kMaxCameras);
  }
  for (size_t i = 0; i < rig.cameras.size(); ++i) {
    if (const absl::Status status = ValidateCamera(rig, i); !status.ok()) {
      return Within(CameraLabel(i, rig.cameras[i].name) + ".", status);
    }
  }
  return Within("ego_to_grid: ", CheckMap(rig.ego_to_grid));
}

}  // namespace bevserve
