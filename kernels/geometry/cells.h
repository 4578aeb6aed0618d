// A grid, and the cell that a point falls in. It needs no other library.
#pragma once

#include <cstdint>

#include "kernels/geometry/host_device.h"
#include "kernels/geometry/transform.h"

namespace bevserve {

// [low, high) in steps, in metres, as in an mmdet3d grid_config.
struct Range {
  double low = 0;
  double high = 0;
  double step = 0;
};

struct Axis {
  double low = 0;
  double step = 1;
  int cells = 1;
};

// Which axis runs along rows and which along columns: BEVDet has kYX and BEVFusion kXY.
enum class Axes : uint8_t { kYX, kXY };

// How a coordinate becomes a cell index. Trained checkpoints truncate toward zero, which makes
// cell 0 twice as wide as the others.
enum class Rounding : uint8_t { kTruncate, kFloor };

// Whether a point goes to its own cell, or is shared among the four nearest on its level.
enum class Splat : uint8_t { kNearest, kBilinear };

struct Grid {
  Axis x;
  Axis y;
  Axis z;
  Axes axes = Axes::kYX;
  Rounding rounding = Rounding::kTruncate;  // for Splat::kBilinear it must be kFloor
  Splat splat = Splat::kNearest;

  BEV_HOST_DEVICE int rows() const { return axes == Axes::kYX ? y.cells : x.cells; }
  BEV_HOST_DEVICE int columns() const { return axes == Axes::kYX ? x.cells : y.cells; }
  BEV_HOST_DEVICE int levels() const { return z.cells; }
  BEV_HOST_DEVICE int64_t cells() const { return int64_t{x.cells} * y.cells * z.cells; }
};

// A place in the output. `level` is -1 for a point outside the grid.
struct Cell {
  int level = -1;
  int row = 0;
  int column = 0;

  BEV_HOST_DEVICE bool inside() const { return level >= 0; }
};

// The cell's index into [Z,rows,columns].
BEV_HOST_DEVICE inline uint32_t IndexOf(const Grid& grid, Cell cell) {
  return static_cast<uint32_t>((cell.level * grid.rows() + cell.row) * grid.columns() +
                               cell.column);
}

namespace grid_internal {

// A conservative bounds check, so that most points outside the grid skip the divisions. False for
// NaN.
BEV_HOST_DEVICE inline bool Near(const Axis& axis, double coordinate) {
  const double offset = coordinate - axis.low;
  return offset >= -2 * axis.step && offset <= (axis.cells + 1) * axis.step;
}

BEV_HOST_DEVICE inline int IndexOn(const Axis& axis, Rounding rounding, double coordinate) {
  const double position = (coordinate - axis.low) / axis.step;
  const bool above = rounding == Rounding::kFloor ? position >= 0 : position > -1;
  return above && position < axis.cells ? static_cast<int>(position) : -1;
}

}  // namespace grid_internal

BEV_HOST_DEVICE inline Cell CellAt(const Grid& grid, Vec3 point) {
  using grid_internal::IndexOn;
  using grid_internal::Near;
  if (!Near(grid.z, point.z) || !Near(grid.x, point.x) || !Near(grid.y, point.y)) return {};
  const int x = IndexOn(grid.x, grid.rounding, point.x);
  const int y = IndexOn(grid.y, grid.rounding, point.y);
  const int z = IndexOn(grid.z, grid.rounding, point.z);
  if (x < 0 || y < 0 || z < 0) return {};
  return grid.axes == Axes::kYX ? Cell{z, y, x} : Cell{z, x, y};
}

}  // namespace bevserve
