#include "server/validation/cameras.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "common/quote.h"
#include "kernels/status_macros.h"
#include "server/model/model.h"

namespace bevserve {
namespace {

// Takes the cameras that sent no image out of the frame's rig, and returns their names. A frame of
// tensors has no images, and loses none.
std::vector<std::string> DropSilentCameras(const Request& request, Rig& rig) {
  const auto is_silent = [&](const Camera& camera) {
    return std::ranges::count(request.inputs, camera.name, &InputTensor::camera) == 0;
  };
  std::vector<std::string> dropped;
  if (std::ranges::all_of(rig.cameras, is_silent)) return dropped;
  for (const Camera& camera : rig.cameras) {
    if (is_silent(camera)) dropped.push_back(camera.name);
  }
  std::erase_if(rig.cameras, is_silent);
  return dropped;
}

absl::Status CheckCameras(const ModelSettings& settings, Frame& frame) {
  for (const std::string& name : settings.cameras) {
    if (FindCamera(frame.rig, name).ok()) continue;
    frame.warnings.push_back(
        {WarningKind::kMissingCamera,
         absl::StrCat("the model expects the camera ", Quote(name), ", which this frame lacks"),
         name});
    ++frame.missing_cameras;
  }
  for (const Camera& camera : frame.rig.cameras) {
    if (std::ranges::count(settings.cameras, camera.name) > 0) continue;
    frame.warnings.push_back(
        {WarningKind::kUnexpectedCamera,
         absl::StrCat("the model does not expect the camera ", Quote(camera.name)), camera.name});
  }
  if (settings.allows_missing_cameras() || frame.warnings.empty()) return absl::OkStatus();
  return Invalid(
      "cameras: ",
      absl::StrJoin(frame.warnings, "; ",
                    [](std::string* out, const Warning& warning) { out->append(warning.message); }),
      "; a model with `strict_cameras: false` would answer all the same");
}

// An encoder may tell its cameras apart by their rows. Those that are not listed go last.
void PutInListedOrder(const std::vector<std::string>& listed, Frame& frame) {
  std::vector<Camera>& cameras = frame.rig.cameras;
  const auto rank = [&](const Camera& camera) { return std::ranges::find(listed, camera.name); };
  if (std::ranges::is_sorted(cameras, {}, rank)) return;
  const std::vector<Camera> as_sent = cameras;
  std::ranges::stable_sort(cameras, {}, rank);
  for (const Camera& camera : as_sent) {
    frame.request_order.push_back(
        static_cast<int>(std::ranges::find(cameras, camera.name, &Camera::name) - cameras.begin()));
  }
}

absl::Status CheckRigid(const Affine3& pose) {
  if (IsRotation(pose)) return absl::OkStatus();
  return Invalid("it scales, shears or mirrors; a vehicle's pose is a rotation and a translation");
}

// Folds each camera's ego pose into its camera_to_ego. Poses of `dropped` cameras are passed over.
absl::Status ApplyEgoMotion(const EgoMotion& motion, Rig& rig,
                            const std::vector<std::string>& dropped) {
  BEV_RETURN_IF_ERROR(Within("reference_to_world: ", CheckRigid(motion.reference_to_world)));
  const Affine3 world_to_reference = Inverse(motion.reference_to_world).value_or(Affine3());
  std::vector<bool> moved(rig.cameras.size());
  for (size_t i = 0; i < motion.cameras.size(); ++i) {
    const EgoMotion::CameraPose& pose = motion.cameras[i];
    if (std::ranges::count(dropped, pose.camera) > 0) continue;
    const std::string label = CameraLabel(i, pose.camera) + ".";
    BEV_ASSIGN_OR_RETURN(const size_t index, Within(label, FindCamera(rig, pose.camera)));
    if (moved[index]) return Invalid(label, "camera: it has a pose already");
    moved[index] = true;
    BEV_ASSIGN_OR_RETURN(const Affine3 ego_to_world,
                         Within(label + "ego_to_world: ", pose.ego_to_world));
    BEV_RETURN_IF_ERROR(Within(label + "ego_to_world: ", CheckRigid(ego_to_world)));
    Affine3& camera_to_ego = rig.cameras[index].camera_to_ego;
    camera_to_ego = world_to_reference * ego_to_world * camera_to_ego;
  }
  for (size_t i = 0; i < moved.size(); ++i) {
    if (!moved[i]) return Invalid("cameras: there is no pose for ", Quote(rig.cameras[i].name));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<size_t> FindCamera(const Rig& rig, std::string_view name) {
  const auto found = std::ranges::find(rig.cameras, name, &Camera::name);
  if (found != rig.cameras.end()) return found - rig.cameras.begin();
  const std::string names = absl::StrJoin(
      rig.cameras, ", ", [](std::string* out, const Camera& camera) { out->append(camera.name); });
  return Invalid("camera: ", Quote(name), " is not in the rig, which has ", Printable(names));
}

absl::Status ReadCameras(const Request& request, Frame& frame) {
  frame.rig = request.rig;
  std::vector<std::string> dropped;
  if (const ModelSettings& settings = request.model->settings; !settings.cameras.empty()) {
    dropped = DropSilentCameras(request, frame.rig);
    BEV_RETURN_IF_ERROR(CheckCameras(settings, frame));
    if (settings.encoder == Encoder::kNetwork &&
        std::ranges::count(request.inputs, kImageName, &InputTensor::name) > 0)
      PutInListedOrder(settings.cameras, frame);
  }
  if (!request.ego_motion) return absl::OkStatus();
  return Within("ego_motion.", ApplyEgoMotion(*request.ego_motion, frame.rig, dropped));
}

}  // namespace bevserve
