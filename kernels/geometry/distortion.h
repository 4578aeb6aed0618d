// The lens models, and how each bends a ray. It needs no other library.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <limits>

#include "kernels/geometry/host_device.h"
#include "kernels/geometry/transform.h"

namespace bevserve {

// The names are ROS's, and the coefficients are in OpenCV's order.
enum class LensModel : uint8_t {
  kPinhole,
  kPlumbBob,            // k1 k2 p1 p2 [k3]
  kRationalPolynomial,  // k1 k2 p1 p2 k3 k4 k5 k6
  kEquidistant,         // k1 k2 k3 k4
};

// r * N(r^2) / D(r^2), with coefficients from the constant term up.
struct RadialCurve {
  std::array<double, 5> numerator{1};
  std::array<double, 4> denominator{1};
  double max_input = 0;   // the curve rises on [0, max_input]
  double max_output = 0;  // its value there
};

// A lens prepared for Undistort(). The default is a pinhole.
struct Lens {
  LensModel model = LensModel::kPinhole;
  RadialCurve radial;
  double p1 = 0;
  double p2 = 0;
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
  const double s = r * r;
  const CurvePoint n = Polynomial(curve.numerator, s);
  const CurvePoint d = Polynomial(curve.denominator, s);
  const double gain = n.value / d.value;
  return {r * gain, gain + 2 * s * (n.slope - gain * d.slope) / d.value};
}

// The r on the curve's rising part at which it equals `target`, or NaN. Newton's method, which
// bisects whenever a step would leave the bracket.
BEV_HOST_DEVICE inline double Invert(const RadialCurve& curve, double target) {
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

// Lambert's continued fraction, for 0 <= angle < pi/2: libm's tan and CUDA's differ in the last
// bit.
BEV_HOST_DEVICE inline double Tangent(double angle) {
  double tail = 0;
  for (int odd = 23; odd > 1; odd -= 2) tail = angle * angle / (odd - tail);
  return angle / (1 - tail);
}

BEV_HOST_DEVICE inline double Radius(Vec2 p) {
  const double radius = std::sqrt(p.x * p.x + p.y * p.y);
  return radius < 1e-12 ? 1e-12 : radius;
}

}  // namespace lens_internal

// Maps normalised image coordinates to the ray (x, y, 1). Gives NaN where the lens has no forward
// ray: past the fold of its curve, or over 89 degrees off a fisheye's axis.
BEV_HOST_DEVICE inline Vec2 Undistort(const Lens& lens, Vec2 seen) {
  using lens_internal::Invert;
  using lens_internal::Radius;
  if (lens.model == LensModel::kPinhole) return seen;
  if (lens.model == LensModel::kEquidistant) {
    const double radius = Radius(seen);
    const double gain = lens_internal::Tangent(Invert(lens.radial, radius)) / radius;
    return {seen.x * gain, seen.y * gain};
  }
  // Takes away the tangential term of the last estimate, and inverts the radial term exactly.
  Vec2 ray;
  for (int round = 0; round < 20; ++round) {
    const double r2 = ray.x * ray.x + ray.y * ray.y;
    const double cross = 2 * ray.x * ray.y;
    const Vec2 radial{seen.x - lens.p1 * cross - lens.p2 * (r2 + 2 * ray.x * ray.x),
                      seen.y - lens.p2 * cross - lens.p1 * (r2 + 2 * ray.y * ray.y)};
    const double radius = Radius(radial);
    const double gain = Invert(lens.radial, radius) / radius;
    const Vec2 last = ray;
    ray = {radial.x * gain, radial.y * gain};
    if (!(std::fabs(ray.x - last.x) + std::fabs(ray.y - last.y) > 1e-13)) break;
  }
  return ray;
}

// The inverse of Undistort(), which gives NaN for the same rays.
BEV_HOST_DEVICE inline Vec2 Distort(const Lens& lens, Vec2 ray) {
  if (lens.model == LensModel::kPinhole) return ray;
  const double radius = lens_internal::Radius(ray);
  const double input = lens.model == LensModel::kEquidistant ? std::atan(radius) : radius;
  if (!(input <= lens.radial.max_input)) return {lens_internal::kNaN, lens_internal::kNaN};
  const double gain = lens_internal::Evaluate(lens.radial, input).value / radius;
  const double r2 = ray.x * ray.x + ray.y * ray.y;
  const double cross = 2 * ray.x * ray.y;
  return {ray.x * gain + lens.p1 * cross + lens.p2 * (r2 + 2 * ray.x * ray.x),
          ray.y * gain + lens.p2 * cross + lens.p1 * (r2 + 2 * ray.y * ray.y)};
}

}  // namespace bevserve
