#pragma once

#include <array>
#include <cmath>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "bevserve/v1/frame.pb.h"
#include "kernels/geometry/transform.h"

namespace bevserve::client {

// In metres and seconds.
struct DetectedBox {
  Vec3 centre;
  std::array<double, 3> size{};  // length, width and height
  std::array<Vec3, 3> axes;      // the directions of those three
  Vec3 velocity;
  float score = 0;
  int label = 0;
  std::string class_name;
  int64_t track = -1;  // its object's id, if the result has `tracks` and this box is tracked

  // Of its length, anticlockwise from x.
  double yaw() const { return std::atan2(axes[0].y, axes[0].x); }
};

// Whether this is the server's decoded boxes. A head's own output may be called `boxes` too.
bool HoldsBoxes(const v1::Tensor& output);

// The result's output `boxes`, in the grid's frame. If it came in shared memory, call
// SharedMemory::Resolve() first.
absl::StatusOr<std::vector<DetectedBox>> ReadBoxes(const v1::FrameResult& result);

// `transform` may scale evenly and mirror, as an augmentation does.
DetectedBox Transform(const Affine3& transform, DetectedBox box);

// For a result whose frame had a pose, or a stationary rig.
absl::StatusOr<Affine3> GridToWorld(const v1::FrameResult& result);

// For the boxes of a frame that was sent with this rig and this motion.
absl::StatusOr<Affine3> GridToWorld(const v1::Rig& rig, const v1::EgoMotion& motion);

}  // namespace bevserve::client
