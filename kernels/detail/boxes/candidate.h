// How one cell of a heat map becomes a box, on the CPU and the GPU alike. The two agree to within
// the rounding of exp() and atan2().
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "kernels/detail/boxes/decoding.h"
#include "kernels/geometry/host_device.h"

namespace bevserve {

// Orders a heat map's values by logit, and equal ones by index. The best has the largest key.
struct CandidateKey {
  static constexpr int kBits = 32 + BoxLimits::kIndexBits;
  static constexpr uint64_t kIndexMask = (uint64_t{1} << BoxLimits::kIndexBits) - 1;

  BEV_HOST_DEVICE static uint64_t Of(float logit, int index) {
    constexpr uint32_t kSign = 1U << 31;
    const float without_minus_zero = logit + 0.0F;
    uint32_t bits = 0;
    std::memcpy(&bits, &without_minus_zero, sizeof(bits));
    const uint64_t ordered = (bits & kSign) != 0 ? ~bits : bits | kSign;
    return ordered << BoxLimits::kIndexBits | (kIndexMask - index);
  }

  BEV_HOST_DEVICE static int IndexIn(uint64_t key) {
    return static_cast<int>(kIndexMask - (key & kIndexMask));
  }
};

// No value of a heat map below this passes the score threshold, so most need no sigmoid.
inline float LeastHeat(const BoxDecoding& decoding) {
  if (decoding.heatmap_is_scores) return decoding.score_threshold;
  constexpr double kRoundingMargin = 1e-3;
  const double score = decoding.score_threshold * (1 - kRoundingMargin);
  return static_cast<float>(std::log(score / (1 - score)));
}

BEV_HOST_DEVICE inline bool Contains(const CentreRange& range, const Box& box) {
  return box.x >= range.low[0] && box.y >= range.low[1] && box.z >= range.low[2] &&
         box.x <= range.high[0] && box.y <= range.high[1] && box.z <= range.high[2];
}

BEV_HOST_DEVICE inline bool IsFinite(const Box& box) {
  // Infinity times 0 is NaN.
  const float zero = 0 * box.x + 0 * box.y + 0 * box.z + 0 * box.length + 0 * box.width +
                     0 * box.height + 0 * box.yaw + 0 * box.vx + 0 * box.vy;
  return zero == 0;
}

// See BoxConvention. A yaw in -pi..pi stays there.
BEV_HOST_DEVICE inline float YawFromV0(float yaw) {
  // NOLINTNEXTLINE(modernize-use-std-numbers): the CUDA sources are C++17
  constexpr float kPi = 3.14159265358979F;
  return yaw > kPi / 2 ? 3 * kPi / 2 - yaw : -kPi / 2 - yaw;
}

// `index` is into the task's heat map, and read(view, i) gives element i of a map as a float.
template <typename Read>
BEV_HOST_DEVICE Box DecodeBox(const BoxDecoding& decoding, const BoxTask& task,
                              const TaskMaps& maps, int index, Read read) {
  const int cell = index % decoding.cells();
  const auto at = [&](BoxMap map, int plane) {
    return maps[map].data == nullptr ? 0.0F
                                     : read(maps[map], int64_t{plane} * decoding.cells() + cell);
  };
  const auto size = [&](int plane) {
    return decoding.log_sizes ? std::exp(at(BoxMap::kDim, plane)) : at(BoxMap::kDim, plane);
  };
  const int row = cell / decoding.columns;
  const int column = cell % decoding.columns;
  const int class_in_task = index / decoding.cells();
  const auto position = [&](int axis) {
    const int whole_cells = (decoding.axes == Axes::kYX) == (axis == 0) ? column : row;
    return (static_cast<float>(whole_cells) + at(BoxMap::kReg, axis)) * decoding.cell_size[axis] +
           decoding.origin[axis];
  };
  const bool legacy = decoding.convention == BoxConvention::kV0;
  const int sine = decoding.convention == BoxConvention::kOpenPcdet ? 1 : 0;
  const float heat = at(BoxMap::kHeatmap, class_in_task);
  float yaw = std::atan2(at(BoxMap::kRot, sine), at(BoxMap::kRot, 1 - sine));
  if (legacy) yaw = YawFromV0(yaw);
  return {position(0),
          position(1),
          at(BoxMap::kHeight, 0),
          size(legacy ? 1 : 0),
          size(legacy ? 0 : 1),
          size(2),
          yaw,
          at(BoxMap::kVel, 0) * decoding.velocity_scale,
          at(BoxMap::kVel, 1) * decoding.velocity_scale,
          decoding.heatmap_is_scores ? heat : 1 / (1 + std::exp(-heat)),
          static_cast<float>(task.first_class + class_in_task)};
}

// Whether one of the best `max_num` goes on to NMS.
BEV_HOST_DEVICE inline bool PassesFilters(const BoxDecoding& decoding, const Box& box) {
  return box.score > decoding.score_threshold && Contains(decoding.before_nms, box) &&
         IsFinite(box);
}

// How many of those that pass go on.
BEV_HOST_DEVICE inline int MostForNms(const BoxDecoding& decoding, const BoxTask& task) {
  return task.circle_nms ? decoding.max_num : decoding.pre_max_size;
}

// Whether one of the first `post_max_size` that NMS leaves is in the output.
BEV_HOST_DEVICE inline bool IsReported(const BoxDecoding& decoding, const BoxTask& task,
                                       const Box& box) {
  return task.circle_nms || Contains(decoding.after_nms, box);
}

// The row of the output. Until here z is as the head gives it, since that is what the ranges limit.
BEV_HOST_DEVICE inline Box AsReported(const BoxDecoding& decoding, Box box) {
  if (decoding.height_is_of_top) box.z -= box.height / 2;
  return box;
}

}  // namespace bevserve
