// Inputs for the pool kernels, and the check of what they give.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "tests/kernels/device.h"
#include "tests/support/status.h"

namespace bevserve {

inline constexpr DType kFloat = DType::kFloat32;
inline constexpr DType kHalf = DType::kFloat16;

inline DType RandomDType(Random& random) { return random.Coin() ? kFloat : kHalf; }

inline PoolInputs RandomInputs(Random& random, int cameras, int channels, DType feature_dtype) {
  const ViewTransform view = RandomView(random);
  const Projection projection = Must(MakeProjection(view, RandomRig(random, cameras)));
  const FrustumShape& shape = projection.shape;
  return {projection, Values::Draw(random, shape.points(), RandomDType(random), 0, 1),
          Values::Draw(random, int64_t{shape.rays()} * channels, feature_dtype, -1, 1),
          RandomDType(random), random.Coin() ? Layout::kChannelsFirst : Layout::kChannelsLast};
}

// The part of an entry's point that goes to its cell: a tent over the cell's centre, which is level
// beyond the last centres.
inline double ShareOf(const Projection& projection, PlanEntry entry) {
  const auto& [shape, input, grid, depths, cameras] = projection;
  if (grid.splat == Splat::kNearest) return 1;
  const Ray ray =
      TraceRay(cameras.data(), shape, input, static_cast<int>(shape.RayOf(entry.point)));
  const Vec3 point = PointAt(ray, depths[entry.point / shape.pixels() % shape.depths]);
  const auto tent = [](const Axis& axis, double coordinate, uint32_t cell) {
    const double position = std::clamp((coordinate - axis.low) / axis.step, 0.5, axis.cells - 0.5);
    return 1 - std::abs(position - (cell + 0.5));
  };
  const uint32_t row = entry.cell / grid.columns() % grid.rows();
  const uint32_t column = entry.cell % grid.columns();
  const bool yx = grid.axes == Axes::kYX;
  return tent(grid.x, point.x, yx ? column : row) * tent(grid.y, point.y, yx ? row : column);
}

// Sums the plan's own entries in float64, and allows each value only the rounding of its terms.
inline testing::AssertionResult IsExactSum(const PoolInputs& in, const Pooled& pooled,
                                           double rounding = 2e-6) {
  const FrustumShape& shape = in.projection.shape;
  const int64_t levels = in.projection.grid.levels();
  const int64_t plane = in.projection.grid.cells() / levels;
  const int64_t channels = in.channels();
  std::vector<double> sums(levels * plane * channels);
  std::vector<double> sizes(sums.size());
  for (const PlanEntry& entry : pooled.entries) {
    const int64_t camera = entry.point / (shape.depths * shape.pixels());
    const int64_t ray = camera * shape.pixels() + entry.point % shape.pixels();
    const double weight = in.depth.floats.empty() ? 1 : in.depth.floats[entry.point];
    if (weight < in.threshold) continue;
    const double share = ShareOf(in.projection, entry);
    for (int64_t c = 0; c < channels; ++c) {
      const int64_t channel = entry.cell / plane * channels + c;
      const int64_t index = in.layout == Layout::kChannelsFirst
                                ? channel * plane + entry.cell % plane
                                : entry.cell % plane * levels * channels + channel;
      const double term = weight * in.features.floats[ray * channels + c];
      sums[index] += share * term;
      sizes[index] += std::abs(term);
    }
  }
  const std::vector<float> grid = Widen(pooled.grid, in.dtype);
  for (size_t i = 0; i < sums.size(); ++i) {
    const double narrowing =
        in.dtype == kHalf && sizes[i] > 0 ? 5e-4 * std::abs(sums[i]) + 6e-8 : 0;
    if (!(std::abs(grid[i] - sums[i]) <= rounding * sizes[i] + narrowing)) {
      return testing::AssertionFailure()
             << "value " << i << " is " << grid[i] << ", not " << sums[i];
    }
  }
  return testing::AssertionSuccess();
}

// A level rig, with whole planes of points on the borders between cells, `far` metres along x.
inline Projection RoundNumbers(double far = 0) {
  ViewTransform view{.input = {704, 256}, .stride = 16, .depths = Must(MakeDepths({1, 60, 0.2}))};
  view.grid = Must(MakeGrid({-51.2, 51.2, 0.8}, {-51.2, 51.2, 0.8}, {-5, 3, 8}));
  Rig rig;
  for (int i = 0; i < 4; ++i) {
    Camera& camera = rig.cameras.emplace_back(AxisRig(view.input).cameras[0]);
    camera.name += std::to_string(i);
    camera.camera_to_ego = Pose({0.6, 0.2, 1.5}, i * std::numbers::pi / 2);
  }
  Projection projection = Must(MakeProjection(view, rig));
  projection.grid.x.low += far;
  for (CameraProjection& camera : projection.cameras) camera.camera_to_grid.m[0][3] += far;
  return projection;
}

// Gives one ray weights of 0.1 and NaN for features, and leaves out all that weighs under 0.5.
inline void DropARayOfNaNs(PoolInputs& inputs, int ray) {
  const FrustumShape& shape = inputs.projection.shape;
  std::vector<float> weights = inputs.depth.floats;
  std::vector<float> features = inputs.features.floats;
  for (int depth = 0; depth < shape.depths; ++depth) weights[shape.PointOf(ray, depth)] = 0.1F;
  std::fill_n(features.begin() + int64_t{ray} * inputs.channels(), inputs.channels(), NAN);
  inputs.depth = Values(weights, inputs.depth.dtype);
  inputs.features = Values(features, inputs.features.dtype);
  inputs.threshold = 0.5F;
}

// Every one of 64 x 64 rays has its single point in cell 1 of 2.
inline PoolInputs OneCrowdedCell(float feature, DType dtype, int channels = 8) {
  ViewTransform view{.input = {64, 64}, .depths = {5}};
  view.grid = Must(MakeGrid({-10, 10, 10}, {-10, 10, 20}, {-10, 10, 20}));
  return {Must(MakeProjection(view, AxisRig(view.input))),
          Values(std::vector<float>(4096, 1), dtype),
          Values(std::vector<float>(4096UL * channels, feature), dtype), dtype};
}

}  // namespace bevserve
