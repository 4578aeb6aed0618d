// Where each frustum point lands: the one copy of this maths, for the CPU and the GPU, and for
// serving and training. It needs no other library.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/geometry/cells.h"
#include "kernels/geometry/distortion.h"
#include "kernels/geometry/host_device.h"
#include "kernels/geometry/image.h"

namespace bevserve {

enum class DepthSpacing : uint8_t { kLinear, kLog };

// The depth of one of `count` bins. Log spacing runs from low to high - 1, as BEVDet's `sid` does;
// its last bit may differ between the CPU and the GPU.
BEV_HOST_DEVICE inline double DepthOfBin(Range range, DepthSpacing spacing, int bin, int count) {
  if (spacing == DepthSpacing::kLinear) return range.low + range.step * bin;
  return range.low * std::pow((range.high - 1) / range.low, bin / (count > 1 ? count - 1.0 : 1.0));
}

// The extents of the frustum, [N,D,H,W]. A ray is one feature pixel of one camera: an index into
// [N,H,W]. A point is one depth of a ray: an index into [N,D,H,W].
struct FrustumShape {
  int cameras = 0;
  int depths = 0;
  int height = 0;
  int width = 0;

  BEV_HOST_DEVICE int pixels() const { return height * width; }
  BEV_HOST_DEVICE int rays() const { return cameras * pixels(); }
  BEV_HOST_DEVICE int64_t points() const { return int64_t{rays()} * depths; }

  BEV_HOST_DEVICE uint32_t PointOf(int ray, int depth) const {
    return static_cast<uint32_t>((ray / pixels() * depths + depth) * pixels() + ray % pixels());
  }
  BEV_HOST_DEVICE uint32_t RayOf(uint32_t point) const {
    const auto plane_size = static_cast<uint32_t>(pixels());
    return point / plane_size / static_cast<uint32_t>(depths) * plane_size + point % plane_size;
  }
};

struct CameraProjection {
  Affine2 input_to_normalised;
  Lens lens;
  Affine3 camera_to_grid;
  DepthAlong depth_along = DepthAlong::kAxis;
};

// The point at depth d is origin + d * direction, in the grid's frame.
struct Ray {
  Vec3 origin;
  Vec3 direction;
};

// Feature pixels are spread from the input's first pixel to its last, as by linspace. They are
// not the centres of the input pixels that they cover.
BEV_HOST_DEVICE inline double InputCoordinate(int index, int count, int input_size) {
  if (index == 0) return 0;
  const double last = input_size - 1;
  return index == count - 1 ? last : index * (last / (count - 1));
}

BEV_HOST_DEVICE inline Ray TraceRay(const CameraProjection* cameras, FrustumShape shape,
                                    ImageSize input, int ray) {
  const CameraProjection& camera = cameras[ray / shape.pixels()];
  const int pixel = ray % shape.pixels();
  const Vec2 position{InputCoordinate(pixel % shape.width, shape.width, input.width),
                      InputCoordinate(pixel / shape.width, shape.height, input.height)};
  const Vec3 direction = PointAtUnitDepth(camera.lens, camera.depth_along,
                                          Apply(camera.input_to_normalised, position));
  return {Translation(camera.camera_to_grid), ApplyLinear(camera.camera_to_grid, direction)};
}

BEV_HOST_DEVICE inline Vec3 PointAt(const Ray& ray, double depth) {
  return {depth * ray.direction.x + ray.origin.x, depth * ray.direction.y + ray.origin.y,
          depth * ray.direction.z + ray.origin.z};
}

BEV_HOST_DEVICE inline Cell CellAt(const Grid& grid, const Ray& ray, double depth) {
  return CellAt(grid, PointAt(ray, depth));
}

}  // namespace bevserve
