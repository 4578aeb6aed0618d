// Makes a Lens from its coefficients, on the CPU or the GPU. Not installed: it may change freely.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>

#include "kernels/geometry/distortion.h"

namespace bevserve {

// In the order that LensModel gives, and padded with zeros.
using LensCoefficients = std::array<double, 8>;

namespace lens_internal {

inline constexpr double kMaxFisheyeAngle = 89 * M_PI / 180;
inline constexpr double kMaxPerspectiveRadius = 4;  // 76 degrees off the axis

inline constexpr size_t kMaxDegree = 7;
using Terms = std::array<double, kMaxDegree + 1>;  // a polynomial's, from the constant up

struct Roots {
  std::array<double, kMaxDegree> values{};  // ascending
  size_t count = 0;
};

// Where a polynomial changes sign in (0, limit); each value is just below its root. It is monotonic
// between its `turning_points`, so none is missed.
BEV_HOST_DEVICE inline Roots SignChanges(const Terms& polynomial, const Roots& turning_points,
                                         double limit) {
  const auto positive = [&](double s) { return Polynomial(polynomial, s).value > 0; };
  Roots roots;
  for (size_t i = 0; i <= turning_points.count; ++i) {
    double low = i == 0 ? 0 : turning_points.values[i - 1];
    double high = i == turning_points.count ? limit : turning_points.values[i];
    const bool at_start = positive(low);
    if (at_start == positive(high)) continue;
    for (int step = 0; step < 40; ++step) {
      const double middle = (low + high) / 2;
      (positive(middle) == at_start ? low : high) = middle;
    }
    roots.values[roots.count++] = low;
  }
  return roots;
}

// A point just below the polynomial's first root in (0, limit), or else `limit`.
BEV_HOST_DEVICE inline double BeforeFirstRoot(const Terms& polynomial, double limit) {
  std::array<Terms, kMaxDegree> derivatives{polynomial};
  for (size_t order = 1; order < kMaxDegree; ++order) {
    for (size_t i = 1; i <= kMaxDegree; ++i)
      derivatives[order][i - 1] = static_cast<double>(i) * derivatives[order - 1][i];
  }
  Roots roots;
  for (size_t order = kMaxDegree; order-- > 0;)
    roots = SignChanges(derivatives[order], roots, limit);
  return roots.count == 0 ? limit : roots.values[0] * (1 - 1e-12);
}

// Ends the curve at `limit`, or where it first turns back or has a pole.
BEV_HOST_DEVICE inline void FindRisingPart(RadialCurve& curve, double limit) {
  Terms slope{};  // the numerator of the curve's derivative, in r^2
  Terms denominator{};
  for (size_t j = 0; j < curve.denominator.size(); ++j) {
    denominator[j] = curve.denominator[j];
    for (size_t i = 0; i < curve.numerator.size(); ++i) {
      const double factor = 1 + 2 * (static_cast<double>(i) - static_cast<double>(j));
      slope[i + j] += factor * curve.numerator[i] * curve.denominator[j];
    }
  }
  curve.max_input = std::sqrt(BeforeFirstRoot(denominator, BeforeFirstRoot(slope, limit * limit)));
  curve.max_output = Evaluate(curve, curve.max_input).value;
}

}  // namespace lens_internal

BEV_HOST_DEVICE inline Lens PrepareLens(LensModel model, const LensCoefficients& k) {
  Lens lens;
  lens.model = model;
  if (model == LensModel::kEquidistant) {
    lens.radial.numerator = {1, k[0], k[1], k[2], k[3]};
    lens_internal::FindRisingPart(lens.radial, lens_internal::kMaxFisheyeAngle);
  } else if (model != LensModel::kPinhole) {
    lens.radial.numerator = {1, k[0], k[1], k[4], 0};
    lens.radial.denominator = {1, k[5], k[6], k[7]};
    lens.p1 = k[2];
    lens.p2 = k[3];
    lens_internal::FindRisingPart(lens.radial, lens_internal::kMaxPerspectiveRadius);
  }
  return lens;
}

}  // namespace bevserve
