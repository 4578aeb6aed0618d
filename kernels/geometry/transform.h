#pragma once

#include <array>
#include <optional>

#include "kernels/geometry/host_device.h"

namespace bevserve {

struct Vec2 {
  double x = 0;
  double y = 0;
};

struct Vec3 {
  double x = 0;
  double y = 0;
  double z = 0;
};

// The top two rows of a 3x3 matrix whose last row is (0, 0, 1). The identity by default.
struct Affine2 {
  std::array<std::array<double, 3>, 2> m{{{1, 0, 0}, {0, 1, 0}}};
};

// The top three rows of a 4x4 matrix whose last row is (0, 0, 0, 1). The identity by default.
struct Affine3 {
  std::array<std::array<double, 4>, 3> m{{{1, 0, 0, 0}, {0, 1, 0, 0}, {0, 0, 1, 0}}};
};

BEV_HOST_DEVICE inline Vec2 Apply(const Affine2& a, Vec2 p) {
  return {a.m[0][0] * p.x + a.m[0][1] * p.y + a.m[0][2],
          a.m[1][0] * p.x + a.m[1][1] * p.y + a.m[1][2]};
}

// Applies the linear part alone, as for a direction.
BEV_HOST_DEVICE inline Vec3 ApplyLinear(const Affine3& a, Vec3 v) {
  return {a.m[0][0] * v.x + a.m[0][1] * v.y + a.m[0][2] * v.z,
          a.m[1][0] * v.x + a.m[1][1] * v.y + a.m[1][2] * v.z,
          a.m[2][0] * v.x + a.m[2][1] * v.y + a.m[2][2] * v.z};
}

BEV_HOST_DEVICE inline Vec3 Translation(const Affine3& a) {
  return {a.m[0][3], a.m[1][3], a.m[2][3]};
}

BEV_HOST_DEVICE inline Vec3 Apply(const Affine3& a, Vec3 p) {
  const Vec3 v = ApplyLinear(a, p);
  return {v.x + a.m[0][3], v.y + a.m[1][3], v.z + a.m[2][3]};
}

// `outer * inner` applies `inner` first.
Affine2 operator*(const Affine2& outer, const Affine2& inner);
Affine3 operator*(const Affine3& outer, const Affine3& inner);

// Empty if the map is singular to working precision, or not finite.
std::optional<Affine2> Inverse(const Affine2& a);
std::optional<Affine3> Inverse(const Affine3& a);

// Whether the linear part is a proper rotation, allowing for values typed to two decimals.
bool IsRotation(const Affine3& a);

}  // namespace bevserve
