// The strip planner's second kernel. A block follows one segment's rays through the grid, lists the
// tiles that they cross, and labels each point with its crossing and cell.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "kernels/detail/cuda/dependent_launch.cuh"
#include "kernels/detail/strips/fixed_point_ray.cuh"
#include "kernels/detail/strips/planner_arguments.cuh"

namespace bevserve::gpu {

// The tiles that one segment crosses, each with its first and last depth: a hash table in shared
// memory, with linear probing. Clear(), the calls of Insert(), and the reads need a barrier between
// them. Tiles are numbered in the order of insertion, which varies and affects no result.
class TileTable {
  static constexpr int kDepthBits = SegmentCrossing::kDepthBits;
  static constexpr uint32_t kDepthMask = (1U << kDepthBits) - 1;

 public:
  static constexpr uint32_t kMaxTiles = Strips::kSegmentDepths * Strips::kRays;

  // A tile and a depth in one word. Among those of one tile, the least has the least depth.
  static constexpr uint32_t TileAndDepth(uint32_t tile, uint32_t depth) {
    return tile << kDepthBits | depth;
  }

  __device__ void Clear() {
    for (unsigned i = threadIdx.x; i < kEntries / 4; i += blockDim.x) {
      reinterpret_cast<uint4*>(firsts_.data())[i] = {kEmpty, kEmpty, kEmpty, kEmpty};
      reinterpret_cast<uint4*>(last_depths_.data())[i] = {};
    }
    if (threadIdx.x == 0) size_ = 0;
  }

  // `point` is a TileAndDepth().
  __device__ void Insert(uint32_t point) {
    uint32_t entry = Hash(point >> kDepthBits);
    uint32_t old = 0;
    while ((old = atomicCAS(&firsts_[entry], kEmpty, point)) != kEmpty &&
           old >> kDepthBits != point >> kDepthBits)
      entry = (entry + 1) % kEntries;
    if (old == kEmpty) {
      const uint32_t number = atomicAdd(&size_, 1U);
      number_of_entry_[entry] = static_cast<uint16_t>(number);
      entry_of_number_[number] = static_cast<uint16_t>(entry);
    }
    atomicMin(&firsts_[entry], point);
    atomicMax(&last_depths_[entry], point & kDepthMask);
  }

  // The tile must have been inserted.
  __device__ uint32_t NumberOf(uint32_t tile) const {
    uint32_t entry = Hash(tile);
    while (firsts_[entry] >> kDepthBits != tile) entry = (entry + 1) % kEntries;
    return number_of_entry_[entry];
  }

  __device__ uint32_t size() const { return size_; }
  __device__ SegmentCrossing operator[](uint32_t number) const {
    const uint32_t entry = entry_of_number_[number];
    return {firsts_[entry] >> kDepthBits, firsts_[entry] & kDepthMask, last_depths_[entry]};
  }

 private:
  static constexpr int kEntryBits = 11;
  static constexpr uint32_t kEntries = 1 << kEntryBits;
  static constexpr uint32_t kEmpty = ~0U;
  static_assert(kMaxTiles < kEntries);

  // Knuth's multiplicative hash.
  static constexpr uint32_t Hash(uint32_t tile) { return tile * 2654435761U >> (32 - kEntryBits); }

  alignas(16) std::array<uint32_t, kEntries> firsts_;  // each tile's least TileAndDepth()
  std::array<uint32_t, kEntries> last_depths_;
  std::array<uint16_t, kEntries> number_of_entry_;
  std::array<uint16_t, kMaxTiles> entry_of_number_;
  uint32_t size_;
};

// Thread i takes this many consecutive depths of the strip's ray i % 16.
inline constexpr int kDepthsPerThread =
    CeilDiv(Strips::kSegmentDepths * Strips::kRays, int{PlannerTuning::kThreads});
using Ranks = std::array<uint32_t, kDepthsPerThread>;

inline constexpr int kLookBack = Crossing::kLongRun - 1;

struct TraceSharedMemory {
  TileTable tiles;
  std::array<double, PlannerTuning::kThreads / Strips::kRays * kDepthsPerThread> depths;
  std::array<Ray, Strips::kRays> rays;
  std::array<FixedPointRay, Strips::kRays> fixed_point_rays;
  union {
    std::array<uint32_t, TileTable::kMaxTiles> endpoints;  // each a TileAndDepth()
    // Once those are in the table, for each tile: element i is 1 if a ray has a run of i + 2 there.
    std::array<std::array<uint8_t, 4>, TileTable::kMaxTiles> long_runs;
  };
  uint32_t endpoint_count;
  // Each thread's last ranks, for the thread that has the next depths of its ray.
  std::array<std::array<uint32_t, PlannerTuning::kThreads>, kLookBack> last_ranks;
};

// The ranks of the thread's `count` points from the depth `first` on. The rest are kOutsideRank.
__device__ inline Ranks RanksOf(const PlannerArguments& a, const TraceSharedMemory& shared,
                                int first, int count) {
  const unsigned row = threadIdx.x % Strips::kRays;
  const FixedPointRay ray = shared.fixed_point_rays[row];
  Ranks ranks;
  bool trusted = true;
#pragma unroll
  for (int k = 0; k < kDepthsPerThread; ++k)
    trusted &= ray.TryRank(a.indexer, a.grid.rounding, shared.depths[first + k], ranks[k]);
#pragma unroll 1
  for (int k = 0; !trusted && k < count; ++k) {
    const Cell cell = CellAt(a.grid, shared.rays[row], shared.depths[first + k]);
    // Writing ranks[k] would move the array from registers to local memory.
#pragma unroll
    for (int i = 0; i < kDepthsPerThread; ++i) {
      if (i == k) ranks[i] = cell.inside() ? a.indexer.RankOf(cell) : FixedPointRay::kOutsideRank;
    }
  }
#pragma unroll
  for (int k = 0; k < kDepthsPerThread; ++k) {
    if (k >= count) ranks[k] = FixedPointRay::kOutsideRank;
  }
  return ranks;
}

// Lists the points at which a ray enters or leaves a tile, unless the ray above is in the same tile
// at that depth. These few give each tile's first and last depth, so only they go into the table.
__device__ inline void ListEndpoints(const Ranks& ranks, int first, TraceSharedMemory& shared) {
  const auto tile = [&](int k) { return ranks[k] / Strips::kTileCells; };
  uint32_t mask = 0;
#pragma unroll
  for (int k = 0; k < kDepthsPerThread; ++k) {
    const bool topmost =
        __shfl_up_sync(kWholeWarp, tile(k), 1) != tile(k) || threadIdx.x % Strips::kRays == 0;
    const bool endpoint =
        k == 0 || k == kDepthsPerThread - 1 || tile(k - 1) != tile(k) || tile(k + 1) != tile(k);
    if (topmost && endpoint && ranks[k] != FixedPointRay::kOutsideRank) mask |= 1U << k;
  }
  if (mask == 0) return;
  uint32_t next = atomicAdd(&shared.endpoint_count, __popc(mask));
#pragma unroll
  for (int k = 0; k < kDepthsPerThread; ++k) {
    if ((mask >> k & 1) != 0)
      shared.endpoints[next++] = TileTable::TileAndDepth(tile(k), first + k);
  }
}

// Labels the thread's points, notes the runs that they end, and returns how many are in the grid.
__device__ inline uint32_t WriteLabels(const Ranks& ranks, int first, int count,
                                       TraceSharedMemory& shared, uint16_t* labels) {
  uint32_t points = 0;
  // How many points just before the current one are in its cell, up to kLookBack.
  int repeats = 0;
#pragma unroll
  for (int i = 0; i < kLookBack && first > 0; ++i)
    repeats = shared.last_ranks[i][threadIdx.x - Strips::kRays] == ranks[0] ? repeats + 1 : 0;
#pragma unroll
  for (int k = 0; k < kDepthsPerThread; ++k) {
    if (k > 0) repeats = ranks[k] == ranks[k - 1] ? min(repeats + 1, kLookBack) : 0;
    uint32_t label = Strips::kOutsideLabel;
    if (ranks[k] != FixedPointRay::kOutsideRank) {
      const uint32_t number = shared.tiles.NumberOf(ranks[k] / Strips::kTileCells);
      label = number * Strips::kTileCells + ranks[k] % Strips::kTileCells;
      // Threads that write to one place all write the same.
      if (repeats > 0) shared.long_runs[number][repeats - 1] = 1;
      ++points;
    }
    if (k < count) labels[k * Strips::kRays] = static_cast<uint16_t>(label);
  }
  return points;
}

__device__ inline void TraceSegment(const PlannerArguments& a) {
  // Raw storage, since a __shared__ variable may not have a constructor.
  __shared__ std::aligned_storage_t<sizeof(TraceSharedMemory), alignof(TraceSharedMemory)> memory;
  auto& shared = reinterpret_cast<TraceSharedMemory&>(memory);
  TileTable& tiles = shared.tiles;
  const FrustumShape& shape = a.indexer.shape;
  const Segment segment(a.indexer, blockIdx.x);
  const StripIndexer::Pixel top = a.indexer.TopPixelOf(segment.strip);
  const auto row = static_cast<int>(threadIdx.x % Strips::kRays);
  const bool in_image = top.row + row < shape.height;
  tiles.Clear();
  GridDependencySynchronize();
  TriggerDependentLaunch();
  // The last threads load the depths while the first trace the rays.
  if (const unsigned i = PlannerTuning::kThreads - 1 - threadIdx.x; i < shared.depths.size())
    shared.depths[i] = a.depths[segment.first_depth + min(i, segment.steps - 1)];
  if (threadIdx.x < Strips::kRays) {
    const int pixel = min(top.row + row, shape.height - 1) * shape.width + top.column;
    shared.rays[row] = TraceRay(a.cameras, shape, a.input, top.camera * shape.pixels() + pixel);
    shared.fixed_point_rays[row] = FixedPointRay(a.grid, shared.rays[row]);
    if (row == 0) shared.endpoint_count = 0;
  }
  __syncthreads();

  const auto first = static_cast<int>(threadIdx.x / Strips::kRays * kDepthsPerThread);
  const int count = min(static_cast<int>(segment.steps) - first, kDepthsPerThread);
  const Ranks ranks = RanksOf(a, shared, first, in_image ? count : 0);
  ListEndpoints(ranks, first, shared);
#pragma unroll
  for (int i = 0; i < kLookBack; ++i)
    shared.last_ranks[i][threadIdx.x] = ranks[kDepthsPerThread - kLookBack + i];
  // A ray whose depths do not ascend can come back to a cell.
  const bool may_return =
      __syncthreads_or(threadIdx.x + 1 < segment.steps &&
                       !(shared.depths[threadIdx.x] <= shared.depths[threadIdx.x + 1]));
  for (uint32_t i = threadIdx.x; i < shared.endpoint_count; i += PlannerTuning::kThreads) {
    tiles.Insert(shared.endpoints[i]);
    shared.endpoints[i] = 0;  // for long_runs: there are no more tiles than endpoints
  }
  __syncthreads();

  uint16_t* labels = a.labels + ((segment.first_step + first) * Strips::kRays + row);
  const uint32_t points = WarpInclusiveSum(WriteLabels(ranks, first, count, shared, labels));
  if (threadIdx.x % kWarpSize == kWarpSize - 1) atomicAdd(&a.counters->points[top.camera], points);
  __syncthreads();
  for (uint32_t i = threadIdx.x; i < tiles.size(); i += PlannerTuning::kThreads) {
    const auto& longer = shared.long_runs[i];
    a.longest_runs[segment.first_step * Strips::kRays + i] =
        may_return ? Crossing::kLongRun : 1 + longer[0] + longer[1] + longer[2];
    a.segment_crossings[segment.first_step * Strips::kRays + i] = tiles[i];
    atomicOr(&a.bitmaps[blockIdx.x / 32 * a.indexer.tiles() + tiles[i].tile],
             1U << blockIdx.x % 32);
  }
  if (threadIdx.x == 0) {
    a.segment_crossing_counts[blockIdx.x] = tiles.size();
    atomicAdd(&a.counters->crossings, tiles.size());
  }
}

}  // namespace bevserve::gpu
