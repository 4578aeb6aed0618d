// What the strip planner writes and the strip pool reads. docs/kernels.md has a figure and a
// glossary. Not installed: it may change freely.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "kernels/cuda/strip_plan.h"
#include "kernels/detail/cuda/arena.h"
#include "kernels/detail/cuda/launch.cuh"
#include "kernels/limits.h"

namespace bevserve::gpu {

struct Strips {
  // A strip's rays are the K of an m16n8k16 MMA, and a tile's cells are its M.
  static constexpr int kRays = 16;
  static constexpr int kTileSide = 4;
  static constexpr int kTileCells = kTileSide * kTileSide;
  // A block works within one patch of tiles, and has a warp for each. Neighbouring tiles are
  // crossed by the same strips, so most features are found in L1. A patch is wide so that a grid
  // with channels first is written in whole 32-byte sectors.
  static constexpr int kTilesAcross = 8;
  static constexpr int kTilesDown = 2;
  static constexpr int kPatchTiles = kTilesAcross * kTilesDown;
  static constexpr int kWarps = kPatchTiles;
  static constexpr int kThreads = kWarps * kWarpSize;
  // Crossing::strip has 16 bits.
  static constexpr int kMaxStrips = 1 << 16;
  // Labels are compared as fp16, so each must be a finite one: below 0x7C00. A segment may cross a
  // tile with each of its points, and each tile takes 16 labels; 124 * 16 * 16 is 0x7C00.
  static constexpr int kSegmentDepths = 124;
  // The label of a point outside the grid. As fp16 it is a NaN, which equals nothing.
  static constexpr uint16_t kOutsideLabel = 0xFFFF;
  // The planner aims to cut all crossings into this many pieces: the quota, which is the most
  // crossings that it would give one warp, is their total over this.
  static constexpr int kTargetPieces = 2048;
  // The most split-K tasks in a plan. Each has over half of a block's quota.
  static constexpr int kMaxPartials = 2 * kTargetPieces / kWarps;
};

// Numbers the strips, segments, patches, tiles and cells of one frustum and grid.
//
// A band is 16 rows of a camera's features, and has a strip in each column. A step is a strip's 16
// points at one depth, and a segment is up to kSegmentDepths consecutive steps of one strip.
struct StripIndexer {
  FrustumShape shape;
  int levels;
  int rows;
  int columns;
  // A tile is four lines of four columns. Its lines are rows, or in a grid of many levels they are
  // levels: a strip crosses all of those at once.
  int row_bits = 0;
  int level_bits = 2;
  int patches_across;

  StripIndexer(FrustumShape frustum, const Grid& grid)
      : shape(frustum),
        levels(grid.levels()),
        rows(grid.rows()),
        columns(grid.columns()),
        patches_across(CeilDiv(columns, Strips::kTilesAcross * Strips::kTileSide)) {
    // Padding the levels to a multiple of four can make too many tiles.
    if (levels >= Strips::kTileSide - 1 && fits()) return;
    std::swap(row_bits, level_bits);
  }

  // A plan has room for the worst calibration. These limits keep that to about 150 MB.
  bool fits() const {
    constexpr int64_t kMaxPoints = 1 << 23;
    constexpr int64_t kMaxTileWords = 1 << 22;  // a tile's bitmap, and 32 more for its pieces
    constexpr int kMaxLevels = 1 << 13;         // for Piece::level
    return strips() <= Strips::kMaxStrips && points() <= kMaxPoints && levels <= kMaxLevels &&
           int64_t{tiles()} * (CeilDiv(strips(), 32) + 32) <= kMaxTileWords;
  }

  constexpr int patches_down() const { return ((rows - 1) / Strips::kTilesDown >> row_bits) + 1; }
  constexpr int bands() const { return CeilDiv(shape.height, int{Strips::kRays}); }
  constexpr int strips() const { return shape.cameras * bands() * shape.width; }
  constexpr int segments_per_strip() const {
    return CeilDiv(shape.depths, int{Strips::kSegmentDepths});
  }
  constexpr int segments() const { return strips() * segments_per_strip(); }
  // The 32-bit words in a tile's bitmap, which has a bit for each segment.
  constexpr int bitmap_words() const { return CeilDiv(segments(), 32); }
  constexpr int patches() const {
    return (((levels - 1) >> level_bits) + 1) * patches_down() * patches_across;
  }
  constexpr int tiles() const { return patches() * Strips::kPatchTiles; }
  // With the padding: strips in a camera's last band may reach below the image.
  constexpr int64_t points() const { return int64_t{strips()} * shape.depths * Strips::kRays; }

  struct Pixel {
    int camera;
    int row;
    int column;
  };

  constexpr Pixel TopPixelOf(uint32_t strip) const {
    const uint32_t band = strip / shape.width;
    const uint32_t camera = band / bands();
    return {static_cast<int>(camera), static_cast<int>(band - camera * bands()) * Strips::kRays,
            static_cast<int>(strip - band * shape.width)};
  }

  // A cell's rank is its tile's number times 16, plus its index within the tile. Tiles are numbered
  // patch by patch.
  constexpr uint32_t RankOf(Cell cell) const {
    const unsigned row = cell.row;
    const unsigned column = cell.column;
    const unsigned tile_row = row >> row_bits;
    const unsigned tile_column = column / Strips::kTileSide;
    const unsigned patch =
        ((cell.level >> level_bits) * patches_down() + tile_row / Strips::kTilesDown) *
            patches_across +
        tile_column / Strips::kTilesAcross;
    const unsigned tile =
        (patch * Strips::kTilesDown + tile_row % Strips::kTilesDown) * Strips::kTilesAcross +
        tile_column % Strips::kTilesAcross;
    const unsigned line = (row_bits == 0 ? cell.level : row) % Strips::kTileSide;
    return (tile * Strips::kTileSide + line) * Strips::kTileSide + column % Strips::kTileSide;
  }

  // A patch's first cell.
  constexpr Cell CornerOf(uint32_t patch) const {
    return {
        static_cast<int>(patch / patches_across / patches_down()) << level_bits,
        static_cast<int>(patch / patches_across % patches_down()) * Strips::kTilesDown << row_bits,
        static_cast<int>(patch % patches_across) * Strips::kTilesAcross * Strips::kTileSide};
  }

  // `tile` counts within the patch at `corner`, and `cell` within the tile. The result may lie
  // beyond the grid's edge.
  constexpr Cell CellOf(Cell corner, unsigned tile, unsigned cell) const {
    const unsigned line = cell / Strips::kTileSide;
    return {corner.level + static_cast<int>(line >> row_bits),
            corner.row +
                static_cast<int>((tile / Strips::kTilesAcross << row_bits) + (line >> level_bits)),
            corner.column + static_cast<int>(tile % Strips::kTilesAcross * Strips::kTileSide +
                                             cell % Strips::kTileSide)};
  }

  constexpr bool InGrid(Cell cell) const {
    return cell.level < levels && cell.row < rows && cell.column < columns;
  }
};

// The steps over which one segment has points in one tile: the work of one matrix product. A point
// in the tile's cell i has the label `first_label` + i.
struct alignas(8) Crossing {
  // A longest_run of this stands for that many or more.
  static constexpr int kLongRun = 4;

  uint32_t first_step : 21;  // an index into [strips,D]
  uint32_t longest_run : 3;  // the most consecutive depths of one ray that are in one cell
  uint32_t steps : 8;
  uint32_t strip : 16;
  uint32_t first_label : 16;
};

// A tile's crossings, and how they are divided among warps and tasks.
struct alignas(16) TileSchedule {
  uint32_t first;  // the crossings are [first, end)
  uint32_t end;
  uint32_t task_in_bucket : 20;  // the index of its first task among those of its bucket
  uint32_t bucket : 8;           // its tasks' class of size; 0 is the largest
  uint32_t log2_warps : 4;       // how many of a task's warps it has
  uint16_t k_splits;             // how many tasks it has; more than 1 is split-K
  uint16_t first_partial;        // with split-K, its first entry in StripScratch::partials
};

// One warp's share of a task: some consecutive crossings of one tile. A task is what a block does
// in one iteration, and all its pieces have the same log2_warps.
struct alignas(16) Piece {
  uint32_t first;  // the crossings are [first, end)
  uint32_t end;
  uint16_t row;  // with `column` and `level`, the patch's corner
  uint16_t column;
  uint32_t level : 13;
  uint32_t tile : 4;        // within the patch
  uint32_t log2_warps : 3;  // as in TileSchedule
  uint32_t is_split_k : 1;
  uint32_t k_index : 11;  // which of the tile's tasks this is

  constexpr Cell corner() const { return {static_cast<int>(level), row, column}; }
};

struct StripPlan::Storage {
  StripIndexer indexer;
  Grid grid;
  ImageSize input;
  DeviceBuffer memory;            // holds the arrays below, and the planner's scratch
  uint16_t* labels = nullptr;     // [strips,D,16]: which crossing and cell each point belongs to
  Crossing* crossings = nullptr;  // grouped by tile, and within a tile ordered by segment
  TileSchedule* tiles = nullptr;
  Piece* pieces = nullptr;  // [tasks,kWarps], with the largest tasks first
  uint32_t* task_count = nullptr;
};

inline bool FitsStrips(const Projection& projection) {
  return projection.grid.splat == Splat::kNearest &&
         StripIndexer(projection.shape, projection.grid).fits();
}

// Points the arrays of `storage` into `memory`, and returns the bytes that they take.
int64_t LayOutPlan(StripPlan::Storage& storage, std::byte* memory);

}  // namespace bevserve::gpu
