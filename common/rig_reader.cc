#include "common/rig_reader.h"

#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "kernels/limits.h"
#include "kernels/status_macros.h"

namespace bevserve {
namespace {

using Numbers = google::protobuf::RepeatedField<double>;

// Reads a square matrix, whose constant last row may be left out.
template <typename Affine>
absl::StatusOr<Affine> ReadMatrix(const Numbers& values) {
  Affine matrix;
  const auto rows = static_cast<int>(matrix.m.size());
  const int side = rows + 1;
  if (values.size() != side * side && values.size() != rows * side) {
    return Invalid("got ", values.size(), " values; give a ", side, "x", side, " or ", rows, "x",
                   side, " matrix, row by row");
  }
  for (int i = 0; i < rows * side; ++i) matrix.m[i / side][i % side] = values[i];
  for (int i = rows * side; i < values.size(); ++i) {
    if (!(std::abs(values[i] - (i + 1 == values.size() ? 1 : 0)) <= 1e-6)) {
      return Invalid("the last row is [", absl::StrJoin(values.end() - side, values.end(), ", "),
                     "], not zeros and a one; is the matrix transposed?");
    }
  }
  return matrix;
}

absl::StatusOr<Lens> ReadLens(const v1::Distortion& message) {
  static_assert(static_cast<int>(LensModel::kPlumbBob) == v1::LENS_MODEL_PLUMB_BOB &&
                static_cast<int>(LensModel::kFTheta) == v1::LensModel_MAX);
  if (message.model() < v1::LENS_MODEL_PLUMB_BOB || message.model() > v1::LensModel_MAX)
    return Invalid("model: got ", message.model(), "; give one of ",
                   absl::AsciiStrToUpper(kLensNames));
  return Within("coefficients: ",
                MakeLens(static_cast<LensModel>(message.model()),
                         {message.coefficients().begin(), message.coefficients().end()}));
}

absl::StatusOr<Camera> ReadCamera(const v1::Camera& message) {
  Camera camera{.name = message.name(), .size = {message.width(), message.height()}};
  if (message.intrinsics_size() != 9) {
    return Invalid("intrinsics: got ", message.intrinsics_size(),
                   " values; give a 3x3 matrix, row by row");
  }
  BEV_ASSIGN_OR_RETURN(camera.intrinsics,
                       Within("intrinsics: ", ReadMatrix<Affine2>(message.intrinsics())));
  BEV_ASSIGN_OR_RETURN(camera.camera_to_ego,
                       Within("camera_to_ego: ", ReadMatrix<Affine3>(message.camera_to_ego())));
  if (message.has_distortion()) {
    BEV_ASSIGN_OR_RETURN(camera.lens, Within("distortion.", ReadLens(message.distortion())));
  }
  if (!message.image_to_input().empty()) {
    BEV_ASSIGN_OR_RETURN(camera.image_to_input,
                         Within("image_to_input: ", ReadMatrix<Affine2>(message.image_to_input())));
  }
  return camera;
}

}  // namespace

absl::StatusOr<Rig> ReadRig(const v1::Rig& message) {
  if (message.cameras_size() > kMaxCameras) {
    return Invalid("cameras: got ", message.cameras_size(), "; a rig has 1 to ", kMaxCameras);
  }
  Rig rig{.stationary = message.stationary()};
  for (const v1::Camera& entry : message.cameras()) {
    absl::StatusOr<Camera> camera = ReadCamera(entry);
    if (!camera.ok()) {
      return Within(CameraLabel(rig.cameras.size(), entry.name()) + ".", camera.status());
    }
    rig.cameras.push_back(*std::move(camera));
  }
  if (!message.ego_to_grid().empty()) {
    BEV_ASSIGN_OR_RETURN(rig.ego_to_grid,
                         Within("ego_to_grid: ", ReadMatrix<Affine3>(message.ego_to_grid())));
  }
  BEV_RETURN_IF_ERROR(Validate(rig));
  return rig;
}

absl::StatusOr<Affine3> ReadPose(const google::protobuf::RepeatedField<double>& values) {
  BEV_ASSIGN_OR_RETURN(const Affine3 pose, ReadMatrix<Affine3>(values));
  BEV_RETURN_IF_ERROR(CheckInvertible(pose));
  return pose;
}

}  // namespace bevserve
