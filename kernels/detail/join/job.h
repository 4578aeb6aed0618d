// Joins grids along their channels, and on the way warps them and changes their layout and dtype.
// cpu::JoinGrids() and gpu::JoinGridsAsync() carry it out.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "kernels/geometry/grid.h"
#include "kernels/views.h"

namespace bevserve {

// The current frame's, and those of the longest history.
inline constexpr int kMaxJoinedGrids = 17;

struct GridShape {
  int levels = 0;
  int channels = 0;  // in each level
  int rows = 0;
  int columns = 0;

  constexpr int64_t cells() const { return int64_t{rows} * columns; }  // in one level
  constexpr int64_t values() const { return cells() * levels * channels; }
};

// How F grids lie in memory once they are joined.
enum class GridOrder : uint8_t {
  kChannelsFirst,  // [F*Z*C,rows,columns]
  kChannelsLast,   // [rows,columns,F*Z*C]
  kVolume,         // [F*C,Z,rows,columns]
};

// Elements from one index to the next along each axis.
struct GridStrides {
  int64_t grid = 0;
  int64_t level = 0;
  int64_t channel = 0;
  int64_t cell = 0;
};

constexpr GridStrides StridesOf(GridShape shape, GridOrder order, int grids = 1) {
  const int64_t planes = int64_t{shape.levels} * shape.channels;
  if (order == GridOrder::kChannelsLast) return {planes, shape.channels, 1, planes * grids};
  if (order == GridOrder::kVolume)
    return {shape.values(), shape.cells(), shape.levels * shape.cells(), 1};
  return {shape.values(), shape.channels * shape.cells(), shape.cells(), 1};
}

struct JoinSource {
  const void* data = nullptr;  // one grid, or null for zeros
  bool is_warped = false;
  Affine2 cell_to_source;  // if so, from the result's (column, row) to this grid's
};

struct JoinJob {
  GridShape shape;  // of each source
  int count = 0;
  std::array<JoinSource, kMaxJoinedGrids> sources;
  DType source_dtype = DType::kFloat32;
  GridStrides source_strides;
  void* joined = nullptr;
  DType joined_dtype = DType::kFloat32;
  GridStrides joined_strides;
};

// JoinSource::cell_to_source for an earlier grid, as BEVDet4D's shift_feature() has it: height is
// dropped, and a cell stands for its low corner. `now_to_past` is between the two grids' frames.
inline Affine2 CellToSource(const Grid& grid, const Affine3& now_to_past) {
  const std::array<Axis, 2> axes{grid.x, grid.y};
  const auto index_of = [&](int axis) { return grid.axes == Axes::kYX ? axis : 1 - axis; };
  Affine2 map;
  for (int to = 0; to < 2; ++to) {
    const std::array<double, 4>& row = now_to_past.m[to];
    std::array<double, 3>& out = map.m[index_of(to)];
    for (int from = 0; from < 2; ++from)
      out[index_of(from)] = row[from] * axes[from].step / axes[to].step;
    out[2] = (row[0] * grid.x.low + row[1] * grid.y.low + row[3] - axes[to].low) / axes[to].step;
  }
  return map;
}

// The cells of a source that one cell of the result is blended from. One outside it weighs 0.
struct BilinearTaps {
  std::array<int32_t, 4> cells{};
  std::array<float, 4> weights{};
};

BEV_HOST_DEVICE inline BilinearTaps TapsFor(const JoinSource& source, GridShape shape, int cell) {
  BilinearTaps taps;
  if (source.data == nullptr) return taps;
  if (!source.is_warped) return {{cell}, {1}};
  const int result_row = cell / shape.columns;
  const Vec2 at = Apply(source.cell_to_source, {static_cast<double>(cell % shape.columns),
                                                static_cast<double>(result_row)});
  if (!(at.x > -1 && at.x < shape.columns && at.y > -1 && at.y < shape.rows)) return taps;
  const double left = std::floor(at.x);
  const double top = std::floor(at.y);
  for (int tap = 0; tap < 4; ++tap) {
    const int column = static_cast<int>(left) + tap % 2;
    const int row = static_cast<int>(top) + tap / 2;
    if (column < 0 || column >= shape.columns || row < 0 || row >= shape.rows) continue;
    taps.cells[tap] = row * shape.columns + column;
    taps.weights[tap] =
        static_cast<float>((1 - std::fabs(at.x - column)) * (1 - std::fabs(at.y - row)));
  }
  return taps;
}

// `load(index)` reads an element of the source, in which the plane starts at `plane`.
template <typename Load>
BEV_HOST_DEVICE float Blend(const BilinearTaps& taps, int64_t plane, int64_t cell_stride,
                            Load load) {
  float sum = 0;
  for (int tap = 0; tap < 4; ++tap) {
    if (taps.weights[tap] != 0)
      sum += taps.weights[tap] * load(plane + taps.cells[tap] * cell_stride);
  }
  return sum;
}

// Notes a value that is about to be stored as `dtype`, if it will not be finite.
BEV_HOST_DEVICE inline void FlagIfNotFinite(float value, DType dtype, PoolFlags& flags) {
  if (!std::isfinite(value)) {
    flags.non_finite = 1;
  } else if (dtype == DType::kFloat16 && std::fabs(value) >= kFloat16Overflow) {
    flags.overflow = 1;
  }
}

}  // namespace bevserve
