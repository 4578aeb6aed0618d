// The cells that a point's weight goes to. Not installed: it may change freely.
#pragma once

#include <algorithm>

#include "kernels/geometry/cells.h"

namespace bevserve {

// The most cells that one point reaches.
constexpr int CornersOf(Splat splat) { return splat == Splat::kBilinear ? 4 : 1; }

// A point's shares of 2 x 2 cells. They add up to 1 if the point is in the grid, and a corner with
// a share above 0 is in the grid too. Corner i is i / 2 rows and i % 2 columns on from `first`.
struct Footprint {
  Cell first;
  float next_row = 0;  // the share of the two cells in the second row
  float next_column = 0;

  BEV_HOST_DEVICE Cell CellOf(int corner) const {
    return {first.level, first.row + corner / 2, first.column + corner % 2};
  }
  BEV_HOST_DEVICE float ShareOf(int corner) const {
    if (!first.inside()) return 0;
    return (corner / 2 == 1 ? next_row : 1 - next_row) *
           (corner % 2 == 1 ? next_column : 1 - next_column);
  }
};

BEV_HOST_DEVICE inline Footprint FootprintAt(const Grid& grid, Vec3 point) {
  const Cell cell = CellAt(grid, point);
  if (grid.splat == Splat::kNearest || !cell.inside()) return {cell};
  // In cells from the first centre. Clamping gives the cells at the rim all of the weight.
  const auto position = [](const Axis& axis, double coordinate) {
    return std::min(std::max((coordinate - axis.low) / axis.step - 0.5, 0.0), axis.cells - 1.0);
  };
  const double x = position(grid.x, point.x);
  const double y = position(grid.y, point.y);
  const double row = grid.axes == Axes::kYX ? y : x;
  const double column = grid.axes == Axes::kYX ? x : y;
  const Cell first{cell.level, static_cast<int>(row), static_cast<int>(column)};
  return {first, static_cast<float>(row - first.row), static_cast<float>(column - first.column)};
}

// Calls visit(cell, share) for each cell that gets some of the point's weight.
template <typename Visit>
void ForEachShare(const Grid& grid, Vec3 point, Visit visit) {
  const Footprint footprint = FootprintAt(grid, point);
  for (int corner = 0; corner < CornersOf(grid.splat); ++corner) {
    if (const float share = footprint.ShareOf(corner); share > 0)
      visit(footprint.CellOf(corner), share);
  }
}

}  // namespace bevserve
