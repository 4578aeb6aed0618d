// Makes a Lens from its coefficients, on the CPU or the GPU. Not installed: it may change freely.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>

#include "kernels/geometry/distortion.h"

namespace bevserve {

// In the order that LensModel gives, and padded with zeros.
using LensCoefficients = std::array<double, 14>;

namespace lens_internal {

inline constexpr double kMaxFisheyeAngle = 179 * M_PI / 180;
inline constexpr double kMaxPerspectiveRadius = 4;  // 76 degrees off the axis
// A pole and a zero cancel if their radii are closer than this. A bridge reaches this far to either
// side of its pole. Where a spike is so wide that the bridge would fall, its reach is doubled until
// it rises.
inline constexpr double kPoleGap = 0.03;
inline constexpr int kMostDoublings = 3;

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

template <size_t N>
BEV_HOST_DEVICE Terms Derivative(const std::array<double, N>& polynomial) {
  Terms derivative{};
  for (size_t i = 1; i < N; ++i) derivative[i - 1] = static_cast<double>(i) * polynomial[i];
  return derivative;
}

// Points just below each of the polynomial's roots in (0, limit).
template <size_t N>
BEV_HOST_DEVICE Roots RootsOf(const std::array<double, N>& polynomial, double limit) {
  std::array<Terms, N - 1> derivatives{};
  for (size_t i = 0; i < N; ++i) derivatives[0][i] = polynomial[i];
  for (size_t order = 1; order < N - 1; ++order)
    derivatives[order] = Derivative(derivatives[order - 1]);
  Roots roots;
  for (size_t order = N - 1; order-- > 0;) roots = SignChanges(derivatives[order], roots, limit);
  for (double& root : roots.values) root *= 1 - 1e-12;
  return roots;
}

// RootsOf() a polynomial in r^2, as values of r.
template <size_t N>
BEV_HOST_DEVICE Roots RadiiOfRoots(const std::array<double, N>& polynomial, double limit) {
  Roots roots = RootsOf(polynomial, limit * limit);
  for (double& root : roots.values) root = std::sqrt(root);
  return roots;
}

// The first of the roots that is above `low`, or else `limit` if that comes sooner.
BEV_HOST_DEVICE inline double FirstAbove(const Roots& roots, double low, double limit) {
  for (size_t i = 0; i < roots.count; ++i) {
    if (roots.values[i] > low) return std::min(roots.values[i], limit);
  }
  return limit;
}

BEV_HOST_DEVICE inline RadialCurve::Bridge BridgeOver(const RadialCurve& curve, double low,
                                                      double high) {
  const double value = Evaluate(curve, low).value;
  return {low, high, value, (Evaluate(curve, high).value - value) / (high - low)};
}

// Gives each cancelled pole a bridge. Poles whose bridges would overlap share one.
BEV_HOST_DEVICE inline void BridgeCancelledPoles(RadialCurve& curve, const Roots& poles) {
  if (poles.count == 0) return;
  const double beyond = poles.values[poles.count - 1] + 2 * kPoleGap;
  const Roots zeros = RadiiOfRoots(curve.numerator, beyond);
  const RadialCurve unbridged = curve;
  for (size_t i = 0; i < poles.count; ++i) {
    const double pole = poles.values[i];
    if (FirstAbove(zeros, pole - kPoleGap, beyond) >= pole + kPoleGap) continue;
    RadialCurve::Bridge bridge;
    for (int doublings = 0; doublings <= kMostDoublings && !(bridge.slope > 0); ++doublings) {
      const double reach = kPoleGap * (1 << doublings);
      bridge = BridgeOver(unbridged, std::max(pole - reach, 0.0), pole + reach);
    }
    while (curve.bridge_count > 0 && bridge.low <= curve.bridges[curve.bridge_count - 1].high) {
      const RadialCurve::Bridge& last = curve.bridges[--curve.bridge_count];
      bridge =
          BridgeOver(unbridged, std::min(last.low, bridge.low), std::max(last.high, bridge.high));
    }
    curve.bridges[curve.bridge_count++] = bridge;
  }
}

// Ends the curve at `limit`, or where it first turns back or has a pole that is not cancelled.
BEV_HOST_DEVICE inline void FindRisingPart(RadialCurve& curve, double limit) {
  Terms slope{};  // the numerator of the curve's derivative, in r^2
  for (size_t j = 0; j < curve.denominator.size(); ++j) {
    for (size_t i = 0; i < curve.numerator.size(); ++i) {
      const double factor = 1 + 2 * (static_cast<double>(i) - static_cast<double>(j));
      slope[i + j] += factor * curve.numerator[i] * curve.denominator[j];
    }
  }
  const Roots folds = RadiiOfRoots(slope, limit);
  const Roots poles = RadiiOfRoots(curve.denominator, limit);
  BridgeCancelledPoles(curve, poles);
  const auto end_after = [&](double r) {
    if (r < limit && !(Evaluate(curve, r).slope > 0)) return r;
    return FirstAbove(folds, r, FirstAbove(poles, r, limit));
  };
  double end = end_after(0);
  for (int i = 0; i < curve.bridge_count && end >= curve.bridges[i].low; ++i)
    end = curve.bridges[i].slope > 0 ? end_after(curve.bridges[i].high) : curve.bridges[i].low;
  curve.max_input = end;
  curve.max_output = Evaluate(curve, end).value;
}

// Ends the curve at `limit`, or where it first turns back.
BEV_HOST_DEVICE inline void FindRisingPart(PolynomialCurve& curve, double limit) {
  curve.max_input = FirstAbove(RootsOf(Derivative(curve.terms), limit), 0, limit);
  curve.max_output = Evaluate(curve, curve.max_input).value;
}

// For a curve whose output is an angle.
BEV_HOST_DEVICE inline void FindRisingPartOfAngle(PolynomialCurve& curve) {
  // No lens needs a radius that, at the scale of the image's centre, stands for two whole turns.
  FindRisingPart(curve, 4 * M_PI / curve.terms[1]);
  if (!(curve.max_output > kMaxFisheyeAngle)) return;
  curve.max_input = Invert(curve, kMaxFisheyeAngle);
  curve.max_output = kMaxFisheyeAngle;
}

// `k` is in OpenCV's order.
BEV_HOST_DEVICE inline void SetBrownConrady(Lens& lens, const LensCoefficients& k) {
  lens.radial.numerator = {1, k[0], k[1], k[4], 0};
  lens.radial.denominator = {1, k[5], k[6], k[7]};
  lens.p1 = k[2];
  lens.p2 = k[3];
  lens.thin_prism = {k[8], k[9], k[10], k[11]};
  lens.tilt = {std::sin(k[12]), std::cos(k[12]), std::sin(k[13]), std::cos(k[13])};
}

}  // namespace lens_internal

BEV_HOST_DEVICE inline Lens PrepareLens(LensModel model, const LensCoefficients& k) {
  using namespace lens_internal;  // NOLINT(google-build-using-namespace)
  Lens lens;
  lens.model = model;
  switch (model) {
    case LensModel::kPinhole:
      return lens;
    case LensModel::kDoubleSphere:
      lens.xi = k[0];
      lens.alpha = k[1];
      return lens;
    case LensModel::kRadialPolynomial:
      lens.polynomial.terms = {0, k[0], k[1], k[2], k[3], k[4], k[5]};
      FindRisingPart(lens.polynomial, kMaxFisheyeAngle);
      return lens;
    case LensModel::kFTheta:
      lens.polynomial.terms = {0, k[0], k[1], k[2], k[3], k[4], k[5]};
      FindRisingPartOfAngle(lens.polynomial);
      return lens;
    case LensModel::kEquidistant:
      lens.radial.numerator = {1, k[0], k[1], k[2], k[3]};
      break;
    case LensModel::kUnified:
      lens.xi = k[0];
      SetBrownConrady(lens, {k[1], k[2], k[3], k[4]});
      break;
    case LensModel::kPlumbBob:
    case LensModel::kRationalPolynomial:
      SetBrownConrady(lens, k);
      break;
  }
  FindRisingPart(lens.radial,
                 model == LensModel::kEquidistant ? kMaxFisheyeAngle : kMaxPerspectiveRadius);
  return lens;
}

}  // namespace bevserve
