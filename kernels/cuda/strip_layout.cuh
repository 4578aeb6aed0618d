// What the strip planner writes and the strip pool reads. Not installed: it may change freely.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/strip_plan.h"
#include "kernels/limits.h"

namespace bevserve::gpu {

struct Strips {
  // The k and the m of one tensor-core instruction.
  static constexpr int kRays = 16;
  static constexpr int kSide = 4;
  static constexpr int kCells = kSide * kSide;
  // A block has a warp for each tile of a patch. Four across fill a 32-byte sector, channels first.
  // Sixteen warps in all, since the tile under the vehicle needs as many as a block can have.
  static constexpr int kAcross = 4;
  static constexpr int kDown = 4;
  static constexpr int kTiles = kAcross * kDown;
  static constexpr int kThreads = kTiles * kWarpSize;
  // A crossing names its strip in 16 bits.
  static constexpr int kMostStrips = 1 << 16;
  static constexpr uint32_t kOutside = ~0U;
};

// How strips, tiles and cells are numbered. A cell's rank is its tile's number, and 4 bits more.
struct StripOrder {
  FrustumShape shape;
  int levels;
  int rows;
  int columns;
  int across;  // patches
  int down;

  StripOrder(FrustumShape frustum, const Grid& grid)
      : shape(frustum),
        levels(grid.levels()),
        rows(grid.rows()),
        columns(grid.columns()),
        across(CeilDiv(columns, Strips::kAcross * Strips::kSide)),
        down(CeilDiv(rows, Strips::kDown * Strips::kSide)) {}

  constexpr int bands() const { return CeilDiv(shape.height, int{Strips::kRays}); }
  constexpr int strips() const { return shape.cameras * bands() * shape.width; }
  constexpr int words() const { return CeilDiv(strips(), 32); }  // of a tile's bit for each strip
  constexpr int patches() const { return levels * down * across; }
  constexpr int tiles() const { return patches() * Strips::kTiles; }
  constexpr int64_t ranks() const { return int64_t{strips()} * shape.depths * Strips::kRays; }

  struct Place {
    int camera;
    int pixel;      // of its top ray
    int first_row;  // the rows above this belong to the strip above
  };

  // Neighbouring strips are neighbouring columns, whose depths share sectors. The lowest strip ends
  // at the image's foot, so that all of its rows can be loaded.
  constexpr Place PlaceOf(uint32_t strip) const {
    const uint32_t band = strip / shape.width;
    const uint32_t camera = band / bands();
    const auto own_top = static_cast<int>(band - camera * bands()) * Strips::kRays;
    const int top = std::max(0, std::min(own_top, shape.height - Strips::kRays));
    return {static_cast<int>(camera),
            top * shape.width + static_cast<int>(strip - band * shape.width), own_top - top};
  }

  // Pixels from a strip's top ray to this row's. In an image of under 16 rows, the last stands for
  // those beyond it, which have no weight.
  constexpr int Down(int row) const { return std::min(row, shape.height - 1) * shape.width; }

  constexpr uint32_t RankOf(Cell cell) const {
    const unsigned row = cell.row;
    const unsigned column = cell.column;
    const unsigned tile_row = row / Strips::kSide;
    const unsigned tile_column = column / Strips::kSide;
    const unsigned patch =
        (cell.level * down + tile_row / Strips::kDown) * across + tile_column / Strips::kAcross;
    const unsigned tile = (patch * Strips::kDown + tile_row % Strips::kDown) * Strips::kAcross +
                          tile_column % Strips::kAcross;
    return (tile * Strips::kSide + row % Strips::kSide) * Strips::kSide + column % Strips::kSide;
  }

  constexpr Cell CornerOf(uint32_t patch) const {
    return {static_cast<int>(patch / across / down),
            static_cast<int>(patch / across % down) * Strips::kDown * Strips::kSide,
            static_cast<int>(patch % across) * Strips::kAcross * Strips::kSide};
  }

  // `tile` counts within the patch. The cell may lie beyond the grid.
  static constexpr Cell CellOf(Cell corner, unsigned tile, unsigned cell) {
    return {corner.level,
            corner.row +
                static_cast<int>(tile / Strips::kAcross * Strips::kSide + cell / Strips::kSide),
            corner.column +
                static_cast<int>(tile % Strips::kAcross * Strips::kSide + cell % Strips::kSide)};
  }
};

// The depths over which one strip has points in one tile. Both halves grow by atomicMax.
struct alignas(8) Crossing {
  uint32_t strip_and_first;  // the first depth is inverted
  uint32_t end;

  static constexpr uint32_t Pack(uint32_t strip, uint32_t depth) {
    return strip << 16 | (~depth & 0xFFFF);
  }
  constexpr uint32_t strip() const { return strip_and_first >> 16; }
  constexpr int first() const { return static_cast<int>(~strip_and_first & 0xFFFF); }
  constexpr int steps() const { return static_cast<int>(end) - first(); }
};

// A warp's work: some consecutive crossings of one tile. A crowded patch takes several blocks, each
// of which gives 1 << split warps to a tile.
struct alignas(16) Piece {
  uint32_t first;
  uint32_t end;
  uint32_t tile;
  uint16_t split;
  uint16_t used;  // 0 past the last block
};

struct StripPlan::Storage {
  StripOrder order;
  Grid grid;
  ImageSize input;
  DeviceBuffer memory;            // holds all below, and the planner's scratch
  uint32_t* ranks = nullptr;      // [strips,D,16]
  Crossing* crossings = nullptr;  // each tile's together, in the order of strips
  Piece* pieces = nullptr;        // [tiles,kTiles], roughly the longest blocks first
};

// A plan has room for the worst calibration, which these keep to about 130 MB.
inline bool FitsStrips(const Projection& projection) {
  const StripOrder order(projection.shape, projection.grid);
  return order.strips() <= Strips::kMostStrips && order.ranks() <= 1 << 23 &&
         int64_t{order.tiles()} * (order.words() + 2 * int64_t{Strips::kTiles}) <= 1 << 22;
}

}  // namespace bevserve::gpu
