#pragma once

#include <array>

#include "kernels/geometry/rig.h"
#include "kernels/geometry/view_transform.h"

namespace bevserve {

inline constexpr int kCalibrationNumbers = 27;

// What the depth networks of BEVDet's depth-aware variants are told of a camera, in the order of
// its get_mlp_input(): fx, fy, cx, cy; image_to_input, row by row; five entries of the grid's
// augmentation; and the top three rows of camera_to_ego.
inline std::array<float, kCalibrationNumbers> CalibrationVector(const ViewTransform& view,
                                                                const Rig& rig,
                                                                const Camera& camera) {
  std::array<float, kCalibrationNumbers> numbers{};
  size_t next = 0;
  const auto add = [&](const auto& values) {
    for (const double value : values) numbers[next++] = static_cast<float>(value);
  };
  const auto& k = camera.intrinsics.m;
  const auto& bda = rig.ego_to_grid.m;
  const Affine2 image_to_input = PreprocessingFor(view, camera).image_to_input;
  add(std::array{k[0][0], k[1][1], k[0][2], k[1][2]});
  for (const auto& row : image_to_input.m) add(row);
  add(std::array{bda[0][0], bda[0][1], bda[1][0], bda[1][1], bda[2][2]});
  for (const auto& row : camera.camera_to_ego.m) add(row);
  return numbers;
}

}  // namespace bevserve
