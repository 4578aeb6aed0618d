// A lidar's points as each camera sees them, as BEVFusion's BaseDepthTransform makes them. A pixel
// holds the depth of the last point that falls in it, or 0. cpu::DrawDepth() and
// gpu::DrawDepthAsync() carry it out.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/geometry/projection.h"
#include "kernels/views.h"

namespace bevserve {

// The inverse of a CameraProjection.
struct DepthCamera {
  Affine3 grid_to_camera;
  Lens lens;
  Affine2 normalised_to_input;
  DepthAlong depth_along = DepthAlong::kAxis;
};

struct PointCloud {
  const float* values = nullptr;  // [count,width], starting with x, y and z in the grid's frame
  int count = 0;
  int width = 3;
};

// The images are [cameras,1,height,width].
struct DepthImageJob {
  std::vector<DepthCamera> cameras;
  ImageSize size;
  DType dtype = DType::kFloat32;

  static DepthImageJob For(const Projection& projection, DType dtype) {
    DepthImageJob job{{}, projection.input, dtype};
    for (const CameraProjection& camera : projection.cameras) {
      // MakeProjection() has found both invertible.
      job.cameras.push_back({Inverse(camera.camera_to_grid).value_or(Affine3()), camera.lens,
                             Inverse(camera.input_to_normalised).value_or(Affine2()),
                             camera.depth_along});
    }
    return job;
  }

  int64_t pixels() const { return static_cast<int64_t>(cameras.size()) * size.pixels(); }
};

struct SeenPoint {
  int pixel = -1;  // if the camera does not see the point
  float depth = 0;
};

BEV_HOST_DEVICE inline SeenPoint See(const DepthCamera& camera, ImageSize size, PointCloud cloud,
                                     int index) {
  constexpr double kNearestMetres = 1e-5;
  const float* point = cloud.values + int64_t{index} * cloud.width;
  const Vec3 p = Apply(camera.grid_to_camera, {point[0], point[1], point[2]});
  const double depth = DepthOf(camera.lens, camera.depth_along, p);
  if (!(depth > kNearestMetres)) return {};
  const Vec2 at = Apply(camera.normalised_to_input, Project(camera.lens, p));
  if (!(at.x >= 0 && at.x < size.width && at.y >= 0 && at.y < size.height)) return {};
  return {static_cast<int>(at.y) * size.width + static_cast<int>(at.x), static_cast<float>(depth)};
}

}  // namespace bevserve
