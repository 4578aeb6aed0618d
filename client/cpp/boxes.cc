#include "client/cpp/boxes.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "client/cpp/tensor.h"
#include "common/rig_reader.h"
#include "kernels/status_macros.h"

namespace bevserve::client {
namespace {

constexpr size_t kColumns = 11;

Vec3 Cross(Vec3 a, Vec3 b) {
  return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

absl::Status ReadTracks(const v1::FrameResult& result, std::vector<DetectedBox>& boxes) {
  const auto tensor = std::ranges::find(result.outputs(), "tracks", &v1::Tensor::name);
  // Without a tracker, that is one of the head's own outputs.
  if (result.tracker_state().empty() || tensor == result.outputs().end()) return absl::OkStatus();
  const std::string ids(tensor->data());
  if (ids.size() != boxes.size() * sizeof(int64_t))
    return absl::DataLossError("the reply does not have an id for each box");
  for (size_t i = 0; i < boxes.size(); ++i)
    std::memcpy(&boxes[i].track, &ids[i * sizeof(int64_t)], sizeof(int64_t));
  return absl::OkStatus();
}

}  // namespace

bool HoldsBoxes(const v1::Tensor& output) {
  return output.name() == "boxes" && !output.class_names().empty() && output.axes().empty();
}

absl::StatusOr<std::vector<DetectedBox>> ReadBoxes(const v1::FrameResult& result) {
  const auto tensor = std::ranges::find_if(result.outputs(), HoldsBoxes);
  if (tensor == result.outputs().end())
    return Invalid("the result has no boxes; ask for the output `boxes`");
  BEV_ASSIGN_OR_RETURN(const std::vector<float> values, ToFloats(*tensor));
  std::vector<DetectedBox> boxes;
  for (size_t first = 0; first + kColumns <= values.size(); first += kColumns) {
    const std::span<const float> row = std::span(values).subspan(first, kColumns);
    if (!(row[10] >= 0 && row[10] < static_cast<float>(tensor->class_names_size())))
      return absl::DataLossError("a box in the reply is of a class that has no name");
    const auto label = static_cast<int>(row[10]);
    const double yaw = row[6];
    boxes.push_back({.centre = {row[0], row[1], row[2]},
                     .size = {row[3], row[4], row[5]},
                     .axes = {{{std::cos(yaw), std::sin(yaw), 0},
                               {-std::sin(yaw), std::cos(yaw), 0},
                               {0, 0, 1}}},
                     .velocity = {row[7], row[8], 0},
                     .score = row[9],
                     .label = label,
                     .class_name = tensor->class_names(label)});
  }
  BEV_RETURN_IF_ERROR(ReadTracks(result, boxes));
  return boxes;
}

DetectedBox Transform(const Affine3& transform, DetectedBox box) {
  box.centre = Apply(transform, box.centre);
  box.velocity = ApplyLinear(transform, box.velocity);
  for (size_t i = 0; i < box.axes.size(); ++i) {
    const Vec3 axis = ApplyLinear(transform, box.axes[i]);
    const double stretch = std::hypot(axis.x, axis.y, axis.z);
    box.size[i] *= stretch;
    box.axes[i] = {axis.x / stretch, axis.y / stretch, axis.z / stretch};
  }
  box.axes[1] = Cross(box.axes[2], box.axes[0]);  // right-handed even after a mirror
  return box;
}

absl::StatusOr<Affine3> GridToWorld(const v1::FrameResult& result) {
  if (!result.grid_to_world().empty()) return ReadPose(result.grid_to_world());
  return Invalid("the frame had no ego_motion, and its rig is not stationary");
}

absl::StatusOr<Affine3> GridToWorld(const v1::Rig& rig, const v1::EgoMotion& motion) {
  BEV_ASSIGN_OR_RETURN(const Affine3 to_world,
                       Within("reference_to_world: ", ReadPose(motion.reference_to_world())));
  if (rig.ego_to_grid().empty()) return to_world;
  BEV_ASSIGN_OR_RETURN(const Affine3 to_grid, Within("ego_to_grid: ", ReadPose(rig.ego_to_grid())));
  return to_world * Inverse(to_grid).value_or(Affine3());  // ReadPose() refuses a singular one
}

}  // namespace bevserve::client
