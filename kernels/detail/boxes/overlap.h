// Whether one box suppresses another, on the CPU and the GPU alike.
#pragma once

#include <array>
#include <cmath>

#include "kernels/detail/boxes/decoding.h"
#include "kernels/geometry/host_device.h"

namespace bevserve {

// A box from above, at the size that NMS gives it.
struct BoxFootprint {
  float x, y;
  float half_length, half_width;
  float cos_yaw, sin_yaw;
  float radius;  // of the circle through its corners
};

BEV_HOST_DEVICE inline BoxFootprint FootprintOf(const BoxDecoding& decoding, const Box& box) {
  const float half = decoding.nms_scales[static_cast<int>(box.label)] / 2;
  const float along = std::abs(half * box.length);
  const float across = std::abs(half * box.width);
  return {box.x,
          box.y,
          along,
          across,
          std::cos(box.yaw),
          std::sin(box.yaw),
          std::sqrt(along * along + across * across)};
}

struct ConvexPolygon {
  using Point = std::array<float, 2>;
  // A rectangle gains at most one corner from each of four cuts.
  static constexpr int kMostCorners = 8;

  // The part where sign * point[axis] <= limit: one step of Sutherland-Hodgman clipping.
  BEV_HOST_DEVICE ConvexPolygon Cut(int axis, float sign, float limit) const {
    ConvexPolygon part{};
    const auto add = [&](Point point) {
      if (part.count < kMostCorners)
        part.corners[part.count++] = point;  // rounding could give more
    };
    for (int i = 0; i < count; ++i) {
      const Point from = corners[i];
      const Point to = corners[i + 1 == count ? 0 : i + 1];
      const float from_beyond = sign * from[axis] - limit;
      const float to_beyond = sign * to[axis] - limit;
      if (from_beyond <= 0) add(from);
      if ((from_beyond < 0 && to_beyond > 0) || (from_beyond > 0 && to_beyond < 0)) {
        const float t = from_beyond / (from_beyond - to_beyond);
        add({from[0] + t * (to[0] - from[0]), from[1] + t * (to[1] - from[1])});
      }
    }
    return part;
  }

  BEV_HOST_DEVICE float Area() const {
    float twice = 0;
    for (int i = 0; i < count; ++i) {
      const Point next = corners[i + 1 == count ? 0 : i + 1];
      twice += corners[i][0] * next[1] - corners[i][1] * next[0];
    }
    return std::abs(twice) / 2;
  }

  std::array<Point, kMostCorners> corners;
  int count;
};

// It works in a's own frame, where `a` is axis-aligned and the numbers are small.
BEV_HOST_DEVICE inline float IntersectionArea(const BoxFootprint& a, const BoxFootprint& b) {
  const float x = (b.x - a.x) * a.cos_yaw + (b.y - a.y) * a.sin_yaw;
  const float y = (b.y - a.y) * a.cos_yaw - (b.x - a.x) * a.sin_yaw;
  const float cosine = b.cos_yaw * a.cos_yaw + b.sin_yaw * a.sin_yaw;
  const float sine = b.sin_yaw * a.cos_yaw - b.cos_yaw * a.sin_yaw;
  ConvexPolygon polygon{{}, 4};
  for (int i = 0; i < 4; ++i) {
    const float along = i < 2 ? b.half_length : -b.half_length;
    const float across = i == 1 || i == 2 ? b.half_width : -b.half_width;
    polygon.corners[i] = {x + along * cosine - across * sine, y + along * sine + across * cosine};
  }
  return polygon.Cut(0, 1, a.half_length)
      .Cut(0, -1, a.half_length)
      .Cut(1, 1, a.half_width)
      .Cut(1, -1, a.half_width)
      .Area();
}

BEV_HOST_DEVICE inline bool Suppresses(const BoxTask& task, const BoxFootprint& a,
                                       const BoxFootprint& b) {
  const float squared_distance = (a.x - b.x) * (a.x - b.x) + (a.y - b.y) * (a.y - b.y);
  if (task.circle_nms) return squared_distance <= task.threshold;
  if (squared_distance > (a.radius + b.radius) * (a.radius + b.radius)) return false;
  const float both = IntersectionArea(a, b);
  const float either = 4 * (a.half_length * a.half_width + b.half_length * b.half_width) - both;
  return both > task.threshold * either;
}

}  // namespace bevserve
