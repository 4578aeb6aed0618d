// The one-dimensional curves that lenses are made of, and their inverses. It needs no other
// library.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <limits>

#include "kernels/geometry/host_device.h"

namespace bevserve {

// r * N(r^2) / D(r^2), with coefficients from the constant term up.
struct RadialCurve {
  // A fit often leaves a pole of D right beside a zero of N. The two cancel except in a narrow
  // spike, so from `low` to `high` the curve is replaced by a straight line.
  struct Bridge {
    double low = 0;
    double high = 0;
    double value_at_low = 0;
    double slope = 0;
  };

  std::array<double, 5> numerator{1};
  std::array<double, 4> denominator{1};
  double max_input = 0;   // the curve rises on [0, max_input]
  double max_output = 0;  // its value there
  int bridge_count = 0;
  std::array<Bridge, 3> bridges{};  // in ascending order
};

// A polynomial with every power from the first to the sixth. Coefficients are from the constant
// term up, and that term is 0.
struct PolynomialCurve {
  std::array<double, 7> terms{0, 1};
  double max_input = 0;   // the curve rises on [0, max_input]
  double max_output = 0;  // its value there
};

namespace lens_internal {

inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

struct CurvePoint {
  double value;
  double slope;
};

template <size_t N>
BEV_HOST_DEVICE CurvePoint Polynomial(const std::array<double, N>& coefficients, double s) {
  CurvePoint p{0, 0};
  for (size_t i = N; i-- > 0;) p = {p.value * s + coefficients[i], p.slope * s + p.value};
  return p;
}

BEV_HOST_DEVICE inline CurvePoint Evaluate(const RadialCurve& curve, double r) {
  for (int i = 0; i < curve.bridge_count; ++i) {
    const RadialCurve::Bridge& bridge = curve.bridges[i];
    if (r > bridge.low && r < bridge.high)
      return {bridge.value_at_low + bridge.slope * (r - bridge.low), bridge.slope};
  }
  const double s = r * r;
  const CurvePoint n = Polynomial(curve.numerator, s);
  const CurvePoint d = Polynomial(curve.denominator, s);
  const double gain = n.value / d.value;
  return {r * gain, gain + 2 * s * (n.slope - gain * d.slope) / d.value};
}

BEV_HOST_DEVICE inline CurvePoint Evaluate(const PolynomialCurve& curve, double r) {
  return Polynomial(curve.terms, r);
}

// The curve's value at `r`, or NaN if that is past its rising part.
template <typename Curve>
BEV_HOST_DEVICE double ValueAt(const Curve& curve, double r) {
  return r <= curve.max_input ? Evaluate(curve, r).value : kNaN;
}

// The r on the curve's rising part at which it equals `target`, or NaN. Newton's method, which
// bisects whenever a step would leave the bracket.
template <typename Curve>
BEV_HOST_DEVICE double Invert(const Curve& curve, double target) {
  if (!(target <= curve.max_output)) return kNaN;
  double low = 0;
  double high = curve.max_input;
  double r = target < high ? target : high / 2;
  for (int step = 0; step < 64; ++step) {
    const CurvePoint p = Evaluate(curve, r);
    const double excess = p.value - target;
    if (std::fabs(excess) <= 1e-14 * target) break;
    (excess > 0 ? high : low) = r;
    const double next = r - excess / p.slope;
    r = next > low && next < high ? next : (low + high) / 2;
  }
  return r;
}

}  // namespace lens_internal
}  // namespace bevserve
