// What the plan builder writes and the pool kernel reads. Not installed: it may change freely.
#pragma once

#include <cstdint>

#include "kernels/cuda/plan.h"
#include "kernels/cuda/resources.h"
#include "kernels/geometry/host_device.h"
#include "kernels/limits.h"

namespace bevserve::gpu {

struct Tiling {
  // A block works within one tile of cells. Neighbouring cells are crossed by the same rays, so a
  // tile that is near square finds most features in L1; 8 columns of fp32 fill a 32-byte sector.
  static constexpr int kColumns = 8;
  static constexpr int kRows = 4;
  static constexpr int kCellBits = 5;
  static constexpr int kCells = kColumns * kRows;
  // A block stages this many points at once, and crowded tiles are split to fit.
  static constexpr int kTaskPoints = 1024;
  // Tasks with more points start first, so that the grid does not end on a long one.
  static constexpr int kHeavyPoints = 768;
};
static_assert(Tiling::kCells == 1 << Tiling::kCellBits);

// A point's index below, and its cell within its tile above.
class PackedPoint {
 public:
  PackedPoint() = default;
  BEV_HOST_DEVICE PackedPoint(uint32_t index, uint32_t cell) : bits_(cell << kIndexBits | index) {}

  BEV_HOST_DEVICE uint32_t index() const { return bits_ & ((1U << kIndexBits) - 1); }
  BEV_HOST_DEVICE uint32_t cell() const { return bits_ >> kIndexBits; }

 private:
  static constexpr uint32_t kIndexBits = 32 - Tiling::kCellBits;
  static_assert(kMaxFrustumPoints <= int64_t{1} << kIndexBits);

  uint32_t bits_;
};

// A block's work: some consecutive cells of one tile. Every cell, empty or not, is in exactly one
// task. Only a task of one cell has more than Tiling::kTaskPoints points.
struct alignas(16) Task {
  uint32_t first_point;
  uint32_t end_point;
  uint16_t level;  // with the next two, the tile's first cell
  uint16_t row;
  uint16_t column;
  uint8_t first_cell;
  uint8_t end_cell;

  // May lie beyond the grid, in a tile on its edge.
  BEV_HOST_DEVICE Cell CellAt(int cell) const {
    return {level, row + cell / Tiling::kColumns, column + cell % Tiling::kColumns};
  }
};

// Heavy tasks fill the array from its front and light ones from its back, each in no fixed order.
struct alignas(8) TaskCounts {
  uint32_t heavy;
  uint32_t light;
};

struct Plan::Storage {
  DeviceBuffer points;  // PackedPoint, ordered by tile, cell, ray and depth
  DeviceBuffer tasks;
  DeviceBuffer counts;
  uint32_t task_capacity = 0;
  uint32_t likely_tasks = 0;  // the host never learns the true number
};

}  // namespace bevserve::gpu
