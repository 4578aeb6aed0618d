// What the strip planner's four kernels share.
#pragma once

#include <array>
#include <cstdint>
#include <cub/warp/warp_scan.cuh>

#include "kernels/detail/strips/layout.cuh"

namespace bevserve::gpu {

struct PlannerTuning {
  static constexpr int kThreads = 256;
  // Tasks are ordered by a counting sort, into this many classes of size.
  static constexpr int kBuckets = 32;
  // The least quota of crossings for a warp. With less, a small frame would be cut into more tasks
  // than a GPU runs at once.
  static constexpr uint32_t kMinQuota = 6;
  // The most tasks for one tile, since one block adds up all their partial sums.
  static constexpr uint32_t kMaxKSplits = 16;
};

// A crossing in its segment's own list, before the crossings are grouped by tile. The one at index
// i has the labels from 16 * i.
struct SegmentCrossing {
  static constexpr int kDepthBits = 7;
  static_assert(Strips::kSegmentDepths <= 1 << kDepthBits);

  uint32_t tile : 32 - 2 * kDepthBits;
  uint32_t first_depth : kDepthBits;  // within the segment
  uint32_t last_depth : kDepthBits;
};

// Atomic counters.
struct alignas(16) PlannerCounters {
  std::array<uint32_t, kMaxCameras> points;             // in the grid, for each camera
  std::array<uint32_t, PlannerTuning::kBuckets> tasks;  // in each bucket
  uint32_t crossings;                                   // in all segments
  uint32_t next_crossing;                               // the first that no tile has reserved
  uint32_t next_partial;                                // likewise, of split-K's partial sums
};

// The pointers are to device memory.
struct PlannerArguments {
  StripIndexer indexer;
  Grid grid;
  ImageSize input;
  // These three are consecutive in memory, so that one range clears the first two.
  PlannerCounters* counters = nullptr;
  uint32_t* bitmaps = nullptr;       // [bitmap_words,tiles]: which segments cross each tile
  uint32_t* word_offsets = nullptr;  // [bitmap_words,tiles]: the bits set in a tile's earlier words

  CameraProjection* cameras = nullptr;
  double* depths = nullptr;
  SegmentCrossing* segment_crossings = nullptr;  // a segment's list starts at its first point
  uint8_t* longest_runs = nullptr;               // one for each of those
  uint32_t* segment_crossing_counts = nullptr;

  // The plan, as in StripPlan::Storage.
  uint16_t* labels = nullptr;
  Crossing* crossings = nullptr;
  TileSchedule* tiles = nullptr;
  Piece* pieces = nullptr;
  uint32_t* task_count = nullptr;
};

// All lanes of a warp must call this.
__device__ inline uint32_t WarpInclusiveSum(uint32_t value) {
  using WarpScan = cub::WarpScan<uint32_t>;
  __shared__ std::array<WarpScan::TempStorage, PlannerTuning::kThreads / kWarpSize> storage;
  WarpScan(storage[threadIdx.x / kWarpSize]).InclusiveSum(value, value);
  return value;
}

struct Segment {
  __device__ Segment(const StripIndexer& indexer, uint32_t index)
      : strip(index / indexer.segments_per_strip()),
        first_depth((index - strip * indexer.segments_per_strip()) * Strips::kSegmentDepths),
        first_step(strip * indexer.shape.depths + first_depth),
        steps(min(indexer.shape.depths - first_depth, Strips::kSegmentDepths)) {}

  uint32_t strip;
  uint32_t first_depth;
  uint32_t first_step;
  uint32_t steps;
};

}  // namespace bevserve::gpu
