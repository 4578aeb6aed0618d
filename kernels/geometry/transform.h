#pragma once

#include <array>
#include <cmath>
#include <cstddef>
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

namespace transform_internal {

// A determinant below this share of the product of the rows' lengths counts as zero. It is above
// float32's rounding, so a singular matrix is still refused after passing through float32.
inline constexpr double kSingularVolume = 1e-6;

template <typename Affine>
BEV_HOST_DEVICE Affine Compose(const Affine& outer, const Affine& inner) {
  Affine product;
  const size_t n = product.m.size();
  for (size_t r = 0; r < n; ++r) {
    for (size_t c = 0; c <= n; ++c) {
      double sum = 0;
      for (size_t k = 0; k < n; ++k) sum += outer.m[r][k] * inner.m[k][c];
      product.m[r][c] = c == n ? sum + outer.m[r][n] : sum;
    }
  }
  return product;
}

template <typename Affine>
BEV_HOST_DEVICE std::optional<Affine> IfFinite(const Affine& a) {
  for (const auto& row : a.m) {
    for (const double value : row) {
      if (!std::isfinite(value)) return {};
    }
  }
  return a;
}

}  // namespace transform_internal

// `outer * inner` applies `inner` first.
BEV_HOST_DEVICE inline Affine2 operator*(const Affine2& outer, const Affine2& inner) {
  return transform_internal::Compose(outer, inner);
}
BEV_HOST_DEVICE inline Affine3 operator*(const Affine3& outer, const Affine3& inner) {
  return transform_internal::Compose(outer, inner);
}

// Empty if the map is singular to working precision, or not finite.
BEV_HOST_DEVICE inline std::optional<Affine2> Inverse(const Affine2& a) {
  const auto& [top, bottom] = a.m;
  const double determinant = top[0] * bottom[1] - top[1] * bottom[0];
  const double lengths = std::hypot(top[0], top[1]) * std::hypot(bottom[0], bottom[1]);
  if (!(std::abs(determinant) > transform_internal::kSingularVolume * lengths)) return {};
  Affine2 inverse;
  inverse.m[0] = {bottom[1] / determinant, -top[1] / determinant, 0};
  inverse.m[1] = {-bottom[0] / determinant, top[0] / determinant, 0};
  for (auto& row : inverse.m) row[2] = -(row[0] * top[2] + row[1] * bottom[2]);
  return transform_internal::IfFinite(inverse);
}
std::optional<Affine3> Inverse(const Affine3& a);

// Whether the linear part is a proper rotation, allowing for values typed to two decimals.
bool IsRotation(const Affine3& a);

}  // namespace bevserve
