// What gather's plan builder writes and its pool kernel reads. docs/kernels.md has a glossary.
// Not installed: it may change freely. The PyTorch operator compiles it, so it uses no Abseil.
#pragma once

#include <cstdint>

#include "kernels/detail/cuda/arena.h"
#include "kernels/geometry/frustum.h"
#include "kernels/geometry/splat.h"
#include "kernels/limits.h"

namespace bevserve::gpu {

// One word, with an index into the frustum in its low 27 bits and a tag in its high 5.
class TaggedIndex {
 protected:
  TaggedIndex() = default;
  constexpr TaggedIndex(uint32_t index, uint32_t tag) : bits_(tag << kIndexBits | index) {}

  constexpr uint32_t index() const { return bits_ & ((1U << kIndexBits) - 1); }
  constexpr int tag() const { return static_cast<int>(bits_ >> kIndexBits); }

 private:
  static constexpr uint32_t kIndexBits = 27;
  static_assert(kMaxFrustumPoints <= int64_t{1} << kIndexBits);

  uint32_t bits_;
};

// A run is 1 to 32 consecutive depths of one ray that fall in one cell. They share a feature, so
// their weights are added first and the feature is read once. A plan holds each run as two words,
// a RunDepths and a RunTarget. With a bilinear splat, a run is one point's share of one cell.
class RunDepths : TaggedIndex {
 public:
  RunDepths() = default;
  constexpr RunDepths(uint32_t first_point, int length) : TaggedIndex(first_point, length - 1) {}

  constexpr uint32_t first_point() const { return index(); }
  constexpr int length() const { return tag() + 1; }
};

class RunTarget : TaggedIndex {
 public:
  RunTarget() = default;
  constexpr RunTarget(uint32_t ray, uint32_t cell) : TaggedIndex(ray, cell) {}

  constexpr uint32_t ray() const { return index(); }
  constexpr int cell() const { return tag(); }  // within its tile
};

// A block's work: some consecutive cells of one tile. Every cell, empty or not, is in exactly one
// task. Only a task of one cell has more than Tiling::task_runs runs.
struct alignas(16) Task {
  uint32_t first_run;
  uint32_t end_run;
  uint32_t tile_in_level : 20;
  uint32_t first_cell : 6;  // within the tile
  uint32_t end_cell : 6;    // 0 in the unused entries after the last task
  uint16_t level;
  uint16_t sample;

  // The index into [rows,columns] of one of the tile's cells.
  constexpr int PositionOf(int cell) const;
};

// Cuts the grids of a batch into tiles, and numbers the cells tile by tile. A cell's number is its
// rank, by which runs are sorted.
//
// A tile is 32 consecutive cells of one level, so that a grid with channels first is written in
// whole sectors. A tile that is nearer square finds more features in L1, but measured no faster.
struct Tiling {
  static constexpr int kCells = 32;

  // A block stages this many runs at once, and crowded tiles are split to fit.
  static constexpr int kTaskRuns = 512;
  // In a sparse grid most tiles have a few runs or none, and a block is then a single warp.
  static constexpr int kSparseTaskRuns = 128;
  static constexpr int kSparseRunsPerTile = 64;

  int samples;
  int levels;
  int level_cells;
  int task_runs;

  Tiling(const Grid& grid, int batch, int64_t most_runs)
      : samples(batch),
        levels(grid.levels()),
        level_cells(grid.rows() * grid.columns()),
        task_runs(most_runs < int64_t{tiles()} * kSparseRunsPerTile ? kSparseTaskRuns : kTaskRuns) {
  }

  constexpr int tiles_per_level() const { return (level_cells + kCells - 1) / kCells; }
  constexpr int tiles() const { return samples * tiles_per_level() * levels; }
  // One more than the last cell's. It marks a slot that holds no run.
  constexpr uint32_t end_rank() const { return static_cast<uint32_t>(tiles()) * kCells; }

  // `position` is an index into [rows,columns].
  constexpr uint32_t RankOf(int sample, int level, uint32_t position) const {
    return ((sample * tiles_per_level() + position / kCells) * levels + level) * kCells +
           position % kCells;
  }

  // A task in that tile, with no cells and no runs.
  constexpr Task EmptyTask(uint32_t tile) const {
    return {0,
            0,
            tile / levels % tiles_per_level(),
            0,
            0,
            static_cast<uint16_t>(tile % levels),
            static_cast<uint16_t>(tile / levels / tiles_per_level())};
  }
};

constexpr int Task::PositionOf(int cell) const { return tile_in_level * Tiling::kCells + cell; }

// A gather plan for a batch of frames, and where its arrays are in device memory. The host never
// learns how many runs and tasks it has, so there is room for the most that there can be.
struct GatherPlan {
  FrustumShape shape;  // with the cameras of all samples
  Grid grid;
  int slots_per_ray;  // the most runs that a ray can have
  Tiling tiling;

  // Runs, ordered by tile, cell, ray and depth.
  RunDepths* depths = nullptr;
  RunTarget* targets = nullptr;
  float* shares = nullptr;  // with a bilinear splat, the part of its point's weight that each takes
  Task* tasks = nullptr;  // roughly the largest first, so that a launch does not end on a long one

  GatherPlan(FrustumShape frustum, int samples, const Grid& cells, int most_points_per_ray)
      : shape(frustum),
        grid(cells),
        slots_per_ray(most_points_per_ray * CornersOf(cells.splat)),
        tiling(cells, samples, slots()) {}

  BEV_HOST_DEVICE uint32_t slots() const {
    return static_cast<uint32_t>(shape.rays()) * slots_per_ray;
  }
  // Any two neighbouring tasks of a tile hold more than task_runs runs between them.
  BEV_HOST_DEVICE uint32_t max_tasks() const {
    return tiling.tiles() + 2 * slots() / tiling.task_runs;
  }

  // Points the arrays into `memory`, which may be null, and returns the bytes that they take.
  int64_t LayOut(void* memory) {
    Arena arena(memory);
    arena.Take(depths, slots());
    arena.Take(targets, slots());
    if (grid.splat == Splat::kBilinear) arena.Take(shares, slots());
    arena.Take(tasks, max_tasks());
    return arena.bytes();
  }
};

}  // namespace bevserve::gpu
