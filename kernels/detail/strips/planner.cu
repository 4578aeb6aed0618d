// Builds a strip plan with four kernels, in one CUDA graph:
//
//   InitializePlan   uploads the calibration, and clears the counters and the tiles' bitmaps.
//   TraceSegments    labels each point, lists each segment's crossings, and sets the segment's bit
//                    in the bitmap of each tile that it crosses.
//   ScheduleTiles    counts each tile's bits, reserves room for its crossings, and decides how many
//                    warps and tasks it gets.
//   WritePlan        groups the crossings by tile, and writes each warp's piece.
//
// A crossing's index within its tile is the number of bits set before its own. That fixes the order
// of each sum, with no sort.
#include <algorithm>
#include <new>

#include "kernels/cuda/error.h"
#include "kernels/detail/cuda/dependent_launch.cuh"
#include "kernels/detail/strips/device.h"
#include "kernels/detail/strips/planner_arguments.cuh"
#include "kernels/detail/strips/trace.cuh"

namespace bevserve::gpu {
namespace {

// Pinned host memory that the kernels read and write directly.
struct PlannerStaging {
  std::array<CameraProjection, kMaxCameras> cameras;  // in
  std::array<double, kMaxDepthBins> depths;           // in
  std::array<uint32_t, kMaxCameras> points;           // out
};

PlannerArguments LayOut(const StripPlan::Storage& storage, Arena& arena) {
  const StripIndexer& indexer = storage.indexer;
  PlannerArguments a{indexer, storage.grid, storage.input};
  const int64_t words = int64_t{indexer.tiles()} * indexer.bitmap_words();
  // Each patch starts as one task, and each halving adds one. A task is halved only if one of its
  // tiles exceeds the quotas of all its warps, which can happen at most 2 * kTargetPieces times.
  const int64_t max_tasks =
      std::min(indexer.tiles(), indexer.patches() + 2 * Strips::kTargetPieces) +
      Strips::kMaxPartials;
  arena.Take(a.counters, 1);
  arena.Take(a.bitmaps, words);
  arena.Take(a.word_offsets, words);
  arena.Take(a.cameras, indexer.shape.cameras);
  arena.Take(a.depths, indexer.shape.depths);
  arena.Take(a.segment_crossing_counts, indexer.segments());
  arena.Take(a.tiles, indexer.tiles());
  arena.Take(a.task_count, 1);
  arena.Take(a.pieces, max_tasks * Strips::kWarps);
  arena.Take(a.labels, indexer.points());
  arena.Take(a.crossings, std::min(indexer.shape.points(), 32 * words));
  arena.Take(a.segment_crossings, indexer.points());
  arena.Take(a.longest_runs, indexer.points());
  return a;
}

__global__ void InitializePlan(const __grid_constant__ PlannerArguments a,
                               const PlannerStaging* staging) {
  TriggerDependentLaunch();
  const int64_t i = GlobalThread();
  if (i == 0) a.crossings[0] = {};  // The pool loads it even if there are none.
  const int64_t camera_words =
      a.indexer.shape.cameras * sizeof(CameraProjection) / sizeof(uint64_t);
  if (i < camera_words) {
    reinterpret_cast<uint64_t*>(a.cameras)[i] =
        reinterpret_cast<const uint64_t*>(staging->cameras.data())[i];
  } else if (i - camera_words < a.indexer.shape.depths) {
    a.depths[i - camera_words] = staging->depths[i - camera_words];
  }
  if (uint4* zero = reinterpret_cast<uint4*>(a.counters) + i;
      zero < reinterpret_cast<uint4*>(a.word_offsets))
    *zero = {};
}

// Five blocks fill an SM's registers. At compute capability 7.5 an SM has threads for only four.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#define BEV_TRACE_BLOCKS_PER_SM 4
#else
#define BEV_TRACE_BLOCKS_PER_SM 5
#endif
__global__ void __launch_bounds__(PlannerTuning::kThreads, BEV_TRACE_BLOCKS_PER_SM)
    TraceSegments(const __grid_constant__ PlannerArguments a) {
  TraceSegment(a);
}

// Balances the work. Each lane of a warp calls it for one tile, which has `count` crossings.
//
// A patch starts as one task, with one warp for each of its 16 tiles. While a warp would have more
// than `quota` crossings, the task is halved, which doubles the warps of each tile. A tile that is
// too crowded even for all 16 warps gets several tasks: split-K.
__device__ TileSchedule ScheduleTile(const PlannerArguments& a, uint32_t count, uint32_t quota,
                                     bool exists) {
  const unsigned lane = threadIdx.x;
  constexpr uint32_t kMaxLog2Warps = 4;
  static_assert(Strips::kWarps == 1 << kMaxLog2Warps);
  // Finds the largest group of tiles round this one that can be a task.
  uint32_t log2_warps = kMaxLog2Warps;
  uint32_t max_in_task = count;
  uint32_t max_in_group = count;
#pragma unroll
  for (int group = 2, candidate = kMaxLog2Warps - 1; candidate >= 0; group *= 2, --candidate) {
    max_in_group = max(max_in_group, __shfl_xor_sync(kWholeWarp, max_in_group, group / 2));
    if (max_in_group > quota << candidate) continue;
    log2_warps = candidate;
    max_in_task = max_in_group;
  }
  const uint32_t k_splits =
      count > quota * Strips::kWarps
          ? min(CeilDiv(count, quota * Strips::kWarps), PlannerTuning::kMaxKSplits)
          : 1;
  // Split-K tasks come first, and the others by their longest piece. Adding up the pieces of a tile
  // takes time too, so it counts as one class more.
  const uint32_t longest_piece = CeilDiv(max_in_task, 1U << log2_warps);
  const uint32_t bucket =
      k_splits > 1
          ? 0
          : PlannerTuning::kBuckets - 1 -
                min(longest_piece * (PlannerTuning::kBuckets - 2) / quota + (log2_warps > 0),
                    PlannerTuning::kBuckets - 2);
  const unsigned leader =
      lane & ~((Strips::kPatchTiles >> log2_warps) - 1);  // the task's first tile
  const uint32_t inclusive_count = WarpInclusiveSum(count);
  uint32_t warp_first = 0;
  uint32_t task_in_bucket = 0;
  uint32_t first_partial = 0;
  if (lane == kWarpSize - 1) warp_first = atomicAdd(&a.counters->next_crossing, inclusive_count);
  if (lane == leader && exists) task_in_bucket = atomicAdd(&a.counters->tasks[bucket], k_splits);
  if (k_splits > 1) first_partial = atomicAdd(&a.counters->next_partial, k_splits);
  const uint32_t end = __shfl_sync(kWholeWarp, warp_first, kWarpSize - 1) + inclusive_count;
  return {end - count,
          end,
          __shfl_sync(kWholeWarp, task_in_bucket, static_cast<int>(leader)),
          bucket,
          log2_warps,
          static_cast<uint16_t>(k_splits),
          static_cast<uint16_t>(first_partial)};
}

// A block takes 32 tiles, one for each lane, and each of its warps takes some of their bitmaps'
// words. It scans the words' population counts into `word_offsets`, and schedules the tiles.
__global__ void __launch_bounds__(PlannerTuning::kThreads)
    ScheduleTiles(const __grid_constant__ PlannerArguments a) {
  constexpr int kWarps = PlannerTuning::kThreads / kWarpSize;
  __shared__ std::array<std::array<uint32_t, kWarpSize>, kWarps> sums;
  const unsigned lane = threadIdx.x % kWarpSize;
  const auto warp = static_cast<int>(threadIdx.x / kWarpSize);
  const uint32_t tile = blockIdx.x * kWarpSize + lane;
  const uint32_t tiles = a.indexer.tiles();
  const int words_per_warp = CeilDiv(a.indexer.bitmap_words(), kWarps);
  const int end = tile < tiles ? min((warp + 1) * words_per_warp, a.indexer.bitmap_words()) : 0;
  GridDependencySynchronize();
  TriggerDependentLaunch();
  const uint32_t quota = max(PlannerTuning::kMinQuota,
                             CeilDiv(a.counters->crossings, uint32_t{Strips::kTargetPieces}));
  uint32_t sum = 0;
#pragma unroll 8
  for (int word = warp * words_per_warp; word < end; ++word)
    sum += __popc(a.bitmaps[word * tiles + tile]);
  sums[warp][lane] = sum;
  __syncthreads();
  uint32_t offset = 0;
  uint32_t count = 0;
  for (int i = 0; i < kWarps; ++i) {
    if (i == warp) offset = count;
    count += sums[i][lane];
  }
  if (warp == 0) {
    const TileSchedule schedule = ScheduleTile(a, count, quota, tile < tiles);
    if (tile < tiles) a.tiles[tile] = schedule;
  }
  for (int word = warp * words_per_warp; word < end; ++word) {
    a.word_offsets[word * tiles + tile] = offset;
    offset += __popc(a.bitmaps[word * tiles + tile]);
  }
}

// Copies the crossings of segment `index` from its own list to those of their tiles.
__device__ void WriteCrossings(const PlannerArguments& a, uint32_t index, unsigned thread,
                               unsigned threads) {
  const Segment segment(a.indexer, index);
  const uint32_t count = a.segment_crossing_counts[index];
  for (uint32_t i = thread; i < count; i += threads) {
    const uint32_t in_list = segment.first_step * Strips::kRays + i;
    const SegmentCrossing crossing = a.segment_crossings[in_list];
    const uint32_t word = index / 32 * a.indexer.tiles() + crossing.tile;
    const uint32_t position = a.tiles[crossing.tile].first + a.word_offsets[word] +
                              __popc(a.bitmaps[word] & ((1U << index % 32) - 1));
    a.crossings[position] = {segment.first_step + crossing.first_depth, a.longest_runs[in_list],
                             crossing.last_depth + 1U - crossing.first_depth, segment.strip,
                             i * Strips::kTileCells};
  }
}

// Thread i writes the pieces for warp i % 16 of tile i / 16, if the tile has that many warps.
__device__ void WritePieces(const PlannerArguments& a, uint32_t i) {
  static_assert(PlannerTuning::kBuckets == kWarpSize, "one warp scan finds where buckets start");
  const unsigned lane = i % kWarpSize;
  const uint32_t tile = i / Strips::kWarps;
  const uint32_t warp_in_tile = i % Strips::kWarps;
  const bool exists = tile < static_cast<uint32_t>(a.indexer.tiles());
  const TileSchedule schedule = exists ? a.tiles[tile] : TileSchedule{};
  const uint32_t bucket_size = a.counters->tasks[lane];
  const uint32_t bucket_end = WarpInclusiveSum(bucket_size);
  if (i == kWarpSize - 1) *a.task_count = bucket_end;
  const uint32_t task =
      __shfl_sync(kWholeWarp, bucket_end - bucket_size, schedule.bucket) + schedule.task_in_bucket;
  if (!exists || warp_in_tile >> schedule.log2_warps != 0) return;
  const Cell corner = a.indexer.CornerOf(tile / Strips::kPatchTiles);
  const uint32_t piece_size =
      CeilDiv(schedule.end - schedule.first, uint32_t{schedule.k_splits} << schedule.log2_warps);
  for (uint32_t k = 0; k < schedule.k_splits; ++k) {
    const uint32_t first = min(
        schedule.first + ((k << schedule.log2_warps) + warp_in_tile) * piece_size, schedule.end);
    const uint32_t warp = ((tile << schedule.log2_warps) + warp_in_tile) % Strips::kWarps;
    a.pieces[(task + k) * Strips::kWarps + warp] = {first,
                                                    min(first + piece_size, schedule.end),
                                                    static_cast<uint16_t>(corner.row),
                                                    static_cast<uint16_t>(corner.column),
                                                    static_cast<uint32_t>(corner.level),
                                                    tile % Strips::kPatchTiles,
                                                    schedule.log2_warps,
                                                    schedule.k_splits > 1,
                                                    k};
  }
}

constexpr int kThreadsPerSegment = 128;

// The blocks of WritePlan that write crossings.
constexpr int CrossingBlocks(const StripIndexer& indexer) {
  return CeilDiv(indexer.segments() * kThreadsPerSegment, int{PlannerTuning::kThreads});
}

// Three independent jobs share this launch: its first threads send each camera's number of points
// to the host, its first blocks write the crossings, and its other blocks write the pieces.
__global__ void __launch_bounds__(PlannerTuning::kThreads)
    WritePlan(const __grid_constant__ PlannerArguments a, PlannerStaging* staging) {
  const auto i = static_cast<int>(GlobalThread());
  const int crossing_threads = CrossingBlocks(a.indexer) * PlannerTuning::kThreads;
  GridDependencySynchronize();
  if (i < a.indexer.shape.cameras) staging->points[i] = a.counters->points[i];
  if (i >= crossing_threads) {
    WritePieces(a, i - crossing_threads);
  } else if (i / kThreadsPerSegment < a.indexer.segments()) {
    WriteCrossings(a, i / kThreadsPerSegment, i % kThreadsPerSegment, kThreadsPerSegment);
  }
}

}  // namespace

int64_t LayOutPlan(StripPlan::Storage& storage, std::byte* memory) {
  Arena arena(memory);
  const PlannerArguments arrays = LayOut(storage, arena);
  storage.labels = arrays.labels;
  storage.crossings = arrays.crossings;
  storage.tiles = arrays.tiles;
  storage.pieces = arrays.pieces;
  storage.task_count = arrays.task_count;
  return arena.bytes();
}

absl::StatusOr<StripPlanner> StripPlanner::Create() {
  // This loads the kernels before the first frame. It bypasses CurrentStripDevice()'s cache because
  // cudaDeviceReset() undoes the set-up, and a program must then make a new planner too.
  BEV_RETURN_IF_ERROR(SetUpStripDevice().status());
  BEV_ASSIGN_OR_RETURN(PinnedBuffer staging, MakePinned(sizeof(PlannerStaging)));
  new (staging.get()) PlannerStaging{};
  return StripPlanner(std::move(staging));
}

void StripPlanner::Stage(const Projection& projection) {
  auto& staging = *reinterpret_cast<PlannerStaging*>(staging_.get());
  std::copy(projection.cameras.begin(), projection.cameras.end(), staging.cameras.begin());
  std::copy(projection.depths.begin(), projection.depths.end(), staging.depths.begin());
  cameras_ = projection.shape.cameras;
}

absl::Status StripPlanner::BuildAsync(StripPlan& plan, cudaStream_t stream) {
  BEV_ASSIGN_OR_RETURN(const StripDevice device, CurrentStripDevice());
  Arena arena(plan.storage().memory.data());
  PlannerArguments a = LayOut(plan.storage(), arena);
  auto* staging = reinterpret_cast<PlannerStaging*>(staging_.get());
  // A kernel with one parameter reads only the first.
  std::array<void*, 2> arguments{&a, static_cast<void*>(&staging)};
  const auto node = [&](auto* kernel, int64_t threads) {
    return cudaKernelNodeParams{reinterpret_cast<void*>(kernel),
                                dim3(CeilDiv<int64_t>(threads, PlannerTuning::kThreads)),
                                dim3(PlannerTuning::kThreads),
                                0,
                                arguments.data(),
                                nullptr};
  };
  const StripIndexer& indexer = a.indexer;
  const int64_t vectors_to_clear =
      reinterpret_cast<uint4*>(a.word_offsets) - reinterpret_cast<uint4*>(a.counters);
  constexpr int64_t kWordsToUpload = sizeof(PlannerStaging) / sizeof(uint64_t);
  constexpr int64_t kThreads = PlannerTuning::kThreads;
  return chain_.LaunchAsync({node(InitializePlan, std::max(vectors_to_clear, kWordsToUpload)),
                             node(TraceSegments, indexer.segments() * kThreads),
                             node(ScheduleTiles, CeilDiv(indexer.tiles(), kWarpSize) * kThreads),
                             node(WritePlan, CrossingBlocks(indexer) * kThreads +
                                                 int64_t{indexer.tiles()} * Strips::kWarps)},
                            device.has_dependent_launch(), stream);
}

std::vector<int64_t> StripPlanner::points_per_camera() const {
  const auto& points = reinterpret_cast<const PlannerStaging*>(staging_.get())->points;
  return {points.begin(), points.begin() + cameras_};
}

}  // namespace bevserve::gpu
