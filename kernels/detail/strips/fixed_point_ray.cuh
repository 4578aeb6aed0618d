#pragma once

#include <array>
#include <cstdint>

#include "kernels/detail/strips/layout.cuh"

namespace bevserve::gpu {

// A fast path for CellAt() along one ray, with no division. One fp64 FMA for each axis gives a
// point's position in cells, as 32.32 fixed point. That rounds differently from CellAt(), so for a
// point very near a border between cells the caller must ask CellAt() itself.
class FixedPointRay {
 public:
  static constexpr uint32_t kOutsideRank = ~0U;

  __device__ FixedPointRay(const Grid& grid, const Ray& ray) {
    const auto line = [&](const Axis& axis, double origin, double direction) {
      const double per_cell = 1 / axis.step;
      const bool precise = (fabs(origin) + fabs(axis.low)) * per_cell < kMaxOriginCells;
      // This line is on a border at every depth, so CellAt() decides all of the ray's points.
      if (!precise) return double2{0, kBias};
      // Adding the margin here lets one comparison test both sides of a border.
      return double2{direction * per_cell,
                     (origin - axis.low) * per_cell + (kBias + kBorderMargin * 0x1p-32)};
    };
    const double2 x = line(grid.x, ray.origin.x, ray.direction.x);
    const double2 y = line(grid.y, ray.origin.y, ray.direction.y);
    lines_ = {line(grid.z, ray.origin.z, ray.direction.z), grid.axes == Axes::kYX ? y : x,
              grid.axes == Axes::kYX ? x : y};
  }

  // Sets `rank` to that of the cell at `depth`, or to kOutsideRank. Returns false if the point is
  // too near a border for that to be trusted.
  __device__ bool TryRank(const StripIndexer& indexer, Rounding rounding, double depth,
                          uint32_t& rank) const {
    // Truncation puts positions from -1 to 0 in cell 0 too.
    const int below = rounding == Rounding::kTruncate ? 1 : 0;
    uint32_t least_fraction = ~0U;
    bool inside = true;
    const auto index = [&](double2 line, int cells) {
      const double position = fma(depth, line.x, line.y);
      least_fraction = min(least_fraction, static_cast<uint32_t>(__double2loint(position)));
      const uint32_t shifted =
          static_cast<uint32_t>(__double2hiint(position)) - kBiasHighWord + below;
      inside &= shifted < static_cast<uint32_t>(cells + below);
      return static_cast<int>(max(shifted, below) - below);
    };
    const Cell cell{index(lines_[0], indexer.levels), index(lines_[1], indexer.rows),
                    index(lines_[2], indexer.columns)};
    rank = inside ? indexer.RankOf(cell) : kOutsideRank;
    return least_fraction > 2 * kBorderMargin;
  }

 private:
  // The magic number for float to fixed point. With it added, a double's last bit is worth 2^-32:
  // the low word is the fraction, and the high word less kBiasHighWord is the whole part.
  static constexpr double kBias = 0x1.8p20;
  static constexpr uint32_t kBiasHighWord = 0x41380000;
  // While the ray and the grid start within this many cells of 0, the rounding errors near the
  // grid, here and in CellAt(), add up to a few times 2^-32 of a cell.
  static constexpr double kMaxOriginCells = 1 << 17;
  // How near a border is too near, in units of 2^-32 of a cell.
  static constexpr uint32_t kBorderMargin = 64;

  std::array<double2, 3> lines_;  // slope and intercept, for the level, the row and the column
};

}  // namespace bevserve::gpu
