#include "kernels/geometry/transform.h"

#include <cmath>
#include <cstddef>

namespace bevserve {
namespace {

using transform_internal::IfFinite;
using transform_internal::kSingularVolume;

constexpr double kRotationTolerance = 0.02;

double Cofactor(const Affine3& a, size_t r, size_t c) {
  const auto& next = a.m[(r + 1) % 3];
  const auto& last = a.m[(r + 2) % 3];
  return next[(c + 1) % 3] * last[(c + 2) % 3] - next[(c + 2) % 3] * last[(c + 1) % 3];
}

double Determinant(const Affine3& a) {
  return a.m[0][0] * Cofactor(a, 0, 0) + a.m[0][1] * Cofactor(a, 0, 1) +
         a.m[0][2] * Cofactor(a, 0, 2);
}

double RowDot(const Affine3& a, size_t i, size_t j) {
  return a.m[i][0] * a.m[j][0] + a.m[i][1] * a.m[j][1] + a.m[i][2] * a.m[j][2];
}

}  // namespace

std::optional<Affine3> Inverse(const Affine3& a) {
  const double determinant = Determinant(a);
  const double lengths = std::sqrt(RowDot(a, 0, 0) * RowDot(a, 1, 1) * RowDot(a, 2, 2));
  if (!(std::abs(determinant) > kSingularVolume * lengths)) return {};
  Affine3 inverse;
  for (size_t r = 0; r < 3; ++r) {
    auto& row = inverse.m[r];
    for (size_t c = 0; c < 3; ++c) row[c] = Cofactor(a, c, r) / determinant;
    row[3] = -(row[0] * a.m[0][3] + row[1] * a.m[1][3] + row[2] * a.m[2][3]);
  }
  return IfFinite(inverse);
}

bool IsRotation(const Affine3& a) {
  for (size_t i = 0; i < 3; ++i) {
    for (size_t j = i; j < 3; ++j) {
      if (!(std::abs(RowDot(a, i, j) - (i == j ? 1 : 0)) <= kRotationTolerance)) return false;
    }
  }
  return Determinant(a) > 0;
}

}  // namespace bevserve
