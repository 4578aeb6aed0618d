#include "kernels/geometry/transform.h"

#include <algorithm>
#include <cmath>
#include <cstddef>

namespace bevserve {
namespace {

// A determinant below this share of the product of the rows' lengths counts as zero. It is above
// float32's rounding, so a singular matrix is still refused after passing through float32.
constexpr double kSingularVolume = 1e-6;
constexpr double kRotationTolerance = 0.02;

template <typename Affine>
Affine Compose(const Affine& outer, const Affine& inner) {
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
std::optional<Affine> IfFinite(const Affine& a) {
  for (const auto& row : a.m) {
    if (!std::all_of(row.begin(), row.end(), [](double v) { return std::isfinite(v); })) return {};
  }
  return a;
}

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

Affine2 operator*(const Affine2& outer, const Affine2& inner) { return Compose(outer, inner); }
Affine3 operator*(const Affine3& outer, const Affine3& inner) { return Compose(outer, inner); }

std::optional<Affine2> Inverse(const Affine2& a) {
  const auto& [top, bottom] = a.m;
  const double determinant = top[0] * bottom[1] - top[1] * bottom[0];
  const double lengths = std::hypot(top[0], top[1]) * std::hypot(bottom[0], bottom[1]);
  if (!(std::abs(determinant) > kSingularVolume * lengths)) return {};
  Affine2 inverse;
  inverse.m[0] = {bottom[1] / determinant, -top[1] / determinant, 0};
  inverse.m[1] = {-bottom[0] / determinant, top[0] / determinant, 0};
  for (auto& row : inverse.m) row[2] = -(row[0] * top[2] + row[1] * bottom[2]);
  return IfFinite(inverse);
}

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
