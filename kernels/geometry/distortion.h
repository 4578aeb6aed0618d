// The lens models, and how each bends a ray. It needs no other library. docs/geometry.md gives each
// model's formula.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "kernels/geometry/host_device.h"
#include "kernels/geometry/lens_curve.h"
#include "kernels/geometry/transform.h"

namespace bevserve {

// With their coefficients. Where OpenCV has the model, they are in its order.
enum class LensModel : uint8_t {
  kPinhole,
  kPlumbBob,            // k1 k2 p1 p2 [k3]
  kRationalPolynomial,  // k1 k2 p1 p2 k3 k4 k5 k6 [s1 s2 s3 s4 [tau_x tau_y]]
  kEquidistant,         // k1 k2 k3 k4
  kUnified,             // xi [k1 k2 p1 p2]
  kDoubleSphere,        // xi alpha
  kRadialPolynomial,    // k1 [.. k6]: the radius, as a polynomial in the angle
  kFTheta,              // c1 [.. c6]: the angle, as a polynomial in the radius
};

// Whether the model is a pinhole with small corrections. The others are for fisheyes.
constexpr bool IsPerspective(LensModel model) { return model <= LensModel::kRationalPolynomial; }

// OpenCV's tilted sensor: its turn about x, and then about y.
struct SensorTilt {
  double sin_x = 0;
  double cos_x = 1;
  double sin_y = 0;
  double cos_y = 1;
};

// A lens as MakeLens() prepares it. The default is a pinhole.
struct Lens {
  LensModel model = LensModel::kPinhole;
  RadialCurve radial;
  double p1 = 0;
  double p2 = 0;
  std::array<double, 4> thin_prism{};  // s1 to s4
  SensorTilt tilt;
  double xi = 0;               // of kUnified and kDoubleSphere
  double alpha = 0;            // of kDoubleSphere
  PolynomialCurve polynomial;  // of kRadialPolynomial and kFTheta
};

namespace lens_internal {

// Nearer to the image plane than this, a depth along the optical axis is no use.
inline constexpr double kTangentOf89Degrees = 57.28996163075943;

BEV_HOST_DEVICE inline Vec3 NoRay() { return {kNaN, kNaN, kNaN}; }

BEV_HOST_DEVICE inline double Length(Vec3 v) {
  return std::sqrt(v.x * v.x + v.y * v.y + v.z * v.z);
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

// Brown-Conrady distortion: OpenCV's radial, tangential and thin-prism terms.

BEV_HOST_DEVICE inline Vec2 NonRadialTerms(const Lens& lens, Vec2 p) {
  const double r2 = p.x * p.x + p.y * p.y;
  const double cross = 2 * p.x * p.y;
  const std::array<double, 4>& s = lens.thin_prism;
  return {lens.p1 * cross + lens.p2 * (r2 + 2 * p.x * p.x) + (s[0] + s[1] * r2) * r2,
          lens.p2 * cross + lens.p1 * (r2 + 2 * p.y * p.y) + (s[2] + s[3] * r2) * r2};
}

BEV_HOST_DEVICE inline Vec2 AddBrownConrady(const Lens& lens, Vec2 p) {
  const double radius = Radius(p);
  const double gain = ValueAt(lens.radial, radius) / radius;
  const Vec2 shift = NonRadialTerms(lens, p);
  return {p.x * gain + shift.x, p.y * gain + shift.y};
}

// Takes away the non-radial terms of the last estimate, and inverts the radial term exactly.
BEV_HOST_DEVICE inline Vec2 RemoveBrownConrady(const Lens& lens, Vec2 seen) {
  Vec2 p;
  for (int round = 0; round < 20; ++round) {
    const Vec2 shift = NonRadialTerms(lens, p);
    const Vec2 radial{seen.x - shift.x, seen.y - shift.y};
    const double radius = Radius(radial);
    const double gain = Invert(lens.radial, radius) / radius;
    const Vec2 last = p;
    p = {radial.x * gain, radial.y * gain};
    if (!(std::fabs(p.x - last.x) + std::fabs(p.y - last.y) > 1e-13)) break;
  }
  return p;
}

BEV_HOST_DEVICE inline Vec2 AddTilt(const SensorTilt& t, Vec2 p) {
  const double w = t.sin_y * p.x - t.cos_y * t.sin_x * p.y + t.cos_y * t.cos_x;
  if (!(w > 0)) return {kNaN, kNaN};
  return {t.cos_x * p.x / w, (t.cos_y * p.y - t.sin_x * t.sin_y * p.x) / w};
}

// AddTilt() is a homography with a lower triangular matrix, so this substitutes forward.
BEV_HOST_DEVICE inline Vec2 RemoveTilt(const SensorTilt& t, Vec2 seen) {
  if (t.sin_x == 0 && t.sin_y == 0) return seen;  // spares nearly every lens five divisions
  const double x = seen.x / t.cos_x;
  const double y = (seen.y + t.sin_x * t.sin_y * x) / t.cos_y;
  const double w = (1 - t.sin_y * x + t.cos_y * t.sin_x * y) / (t.cos_y * t.cos_x);
  if (!(w > 0)) return {kNaN, kNaN};
  return {x / w, y / w};
}

// The unified and double sphere models look at the unit sphere from (0, 0, -xi). These two go
// between a ray from the sphere's centre and the direction in which that viewpoint sees its end.

BEV_HOST_DEVICE inline Vec3 ShiftViewpoint(double xi, Vec3 ray) {
  const double length = Length(ray);
  // From outside the sphere, only its far side is seen.
  if (!(length + xi * ray.z > 0)) return NoRay();
  return {ray.x, ray.y, ray.z + xi * length};
}

BEV_HOST_DEVICE inline Vec3 RestoreViewpoint(double xi, Vec3 seen) {
  const double r2 = seen.x * seen.x + seen.y * seen.y;
  const double z2 = seen.z * seen.z;
  const double scale = (xi * seen.z + std::sqrt(z2 + (1 - xi * xi) * r2)) / (z2 + r2);
  if (!(scale > 0)) return NoRay();
  return {scale * seen.x, scale * seen.y, scale * seen.z - xi};
}

// The double sphere model's second sphere, from which it projects to the image.

BEV_HOST_DEVICE inline Vec2 FromSecondSphere(double alpha, Vec3 ray) {
  const double length = Length(ray);
  const double depth = alpha * length + (1 - alpha) * ray.z;
  if (!(depth > 0 && (1 - alpha) * length + alpha * ray.z > 0)) return {kNaN, kNaN};
  return {ray.x / depth, ray.y / depth};
}

BEV_HOST_DEVICE inline Vec3 ToSecondSphere(double alpha, Vec2 seen) {
  const double r2 = seen.x * seen.x + seen.y * seen.y;
  return {seen.x, seen.y,
          (1 - alpha * alpha * r2) / (alpha * std::sqrt(1 - (2 * alpha - 1) * r2) + 1 - alpha)};
}

// In the other fisheye models, the radius in the image depends on the angle from the axis alone.

BEV_HOST_DEVICE inline double RadiusAtAngle(const Lens& lens, double angle) {
  if (lens.model == LensModel::kEquidistant) return ValueAt(lens.radial, angle);
  return lens.model == LensModel::kFTheta ? Invert(lens.polynomial, angle)
                                          : ValueAt(lens.polynomial, angle);
}

BEV_HOST_DEVICE inline double AngleAtRadius(const Lens& lens, double radius) {
  if (lens.model == LensModel::kEquidistant) return Invert(lens.radial, radius);
  return lens.model == LensModel::kFTheta ? ValueAt(lens.polynomial, radius)
                                          : Invert(lens.polynomial, radius);
}

}  // namespace lens_internal

// The direction, in the camera's frame, of the ray that normalised image coordinates show. It may
// have any length, and a fisheye's may point backward. Some part of it is NaN where the lens has no
// ray, as past the fold of its curve.
BEV_HOST_DEVICE inline Vec3 Unproject(const Lens& lens, Vec2 seen) {
  using namespace lens_internal;  // NOLINT(google-build-using-namespace)
  if (lens.model == LensModel::kPinhole) return {seen.x, seen.y, 1};
  if (IsPerspective(lens.model) || lens.model == LensModel::kUnified) {
    const Vec2 p = RemoveBrownConrady(lens, RemoveTilt(lens.tilt, seen));
    const Vec3 ray{p.x, p.y, 1};
    return lens.model == LensModel::kUnified ? RestoreViewpoint(lens.xi, ray) : ray;
  }
  if (lens.model == LensModel::kDoubleSphere)
    return RestoreViewpoint(lens.xi, ToSecondSphere(lens.alpha, seen));
  const double radius = Radius(seen);
  // With t the tangent of half an angle, its sine and cosine are as 2t to 1 - t^2.
  const double t = Tangent(AngleAtRadius(lens, radius) / 2);
  const double gain = 2 * t / radius;
  return {seen.x * gain, seen.y * gain, 1 - t * t};
}

// The inverse of Unproject(). Gives NaN for a ray that the lens does not show.
BEV_HOST_DEVICE inline Vec2 Project(const Lens& lens, Vec3 ray) {
  using namespace lens_internal;  // NOLINT(google-build-using-namespace)
  if (lens.model == LensModel::kDoubleSphere)
    return FromSecondSphere(lens.alpha, ShiftViewpoint(lens.xi, ray));
  if (IsPerspective(lens.model) || lens.model == LensModel::kUnified) {
    if (lens.model == LensModel::kUnified) ray = ShiftViewpoint(lens.xi, ray);
    if (!(ray.z > 0)) return {kNaN, kNaN};
    const Vec2 p{ray.x / ray.z, ray.y / ray.z};
    return lens.model == LensModel::kPinhole ? p : AddTilt(lens.tilt, AddBrownConrady(lens, p));
  }
  const double radius = Radius({ray.x, ray.y});
  const double gain = RadiusAtAngle(lens, std::atan2(radius, ray.z)) / radius;
  return {ray.x * gain, ray.y * gain};
}

// What a depth measures: a point's z in the camera's frame, or its distance from the camera.
enum class DepthAlong : uint8_t { kAxis, kRay };

// The depth of a point in the camera's frame. Along the axis, it is NaN for a point that is over 89
// degrees off a fisheye's axis.
BEV_HOST_DEVICE inline double DepthOf(const Lens& lens, DepthAlong along, Vec3 p) {
  using namespace lens_internal;  // NOLINT(google-build-using-namespace)
  if (along == DepthAlong::kRay) return Length(p);
  return IsPerspective(lens.model) || Radius({p.x, p.y}) <= kTangentOf89Degrees * p.z ? p.z : kNaN;
}

// The point at a depth of 1 that normalised image coordinates show, or NaN.
BEV_HOST_DEVICE inline Vec3 PointAtUnitDepth(const Lens& lens, DepthAlong along, Vec2 seen) {
  const Vec3 ray = Unproject(lens, seen);
  const double depth = DepthOf(lens, along, ray);
  return depth == 1 ? ray : Vec3{ray.x / depth, ray.y / depth, ray.z / depth};
}

}  // namespace bevserve
