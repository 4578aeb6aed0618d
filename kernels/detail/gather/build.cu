// Builds a gather plan in four stages:
//
//   WriteRuns   gives each ray the same number of slots, writes its runs there, and pads the rest.
//   CUB         sorts all slots by rank. The padding comes last. The sort is stable, so within a
//               cell the runs keep the order of rays and depths, which fixes the order of the sums.
//   CutTasks    cuts each tile's runs into tasks.
//   FinishPlan  completes the runs, and orders the tasks by size.
#include "kernels/detail/gather/build.h"

#include <array>
#include <cub/device/device_radix_sort.cuh>

#include "kernels/detail/cuda/launch.cuh"

namespace bevserve::gpu {
namespace {

static_assert(Tiling::kCells == kWarpSize, "CutTasks gives each cell of a tile to a lane");

// Tasks are ordered by a counting sort on log2 of their runs. Bucket 0 holds the largest. The last
// holds all with under 32, which so stay roughly in order, and write the grid from start to end.
constexpr int kBuckets = 10;
constexpr uint32_t kRunsOfLastBucket = 32;

__device__ int BucketOf(const Task& task) {
  const auto size = static_cast<int>((task.end_run - task.first_run) / kRunsOfLastBucket);
  return max(0, __clz(size) - (33 - kBuckets));
}

// Atomics decide the order of these, and the order within a bucket. Neither affects a result.
struct UnsortedTask {
  Task task;
  uint32_t index_in_bucket;
};

struct TaskCounters {
  uint32_t total;
  std::array<uint32_t, kBuckets> in_bucket;
};

// The pointers are to device memory.
struct BuildArguments {
  GatherPlan plan;
  const Ray* rays = nullptr;
  const double* depths = nullptr;
  // These two start as zeros, and are consecutive so that one call clears them.
  TaskCounters* counters = nullptr;
  uint32_t* points = nullptr;  // in the grid, for each camera
  UnsortedTask* unsorted = nullptr;
  // The sort's keys and values. It moves them between here and the plan's own arrays. A value is a
  // RunDepths; with a bilinear splat, its length less 1 stands for the corner of the Footprint.
  uint32_t* ranks = nullptr;
  RunDepths* runs = nullptr;
  std::byte* sort_tables = nullptr;

  // CUB's own query is a CUDA call. Its tables take about a quarter of a byte for each key.
  size_t sort_table_bytes() const { return plan.slots() + (size_t{64} << 10); }

  int64_t LayOutScratch(void* memory) {
    Arena arena(memory);
    arena.Take(counters, 1);
    arena.Take(points, plan.shape.cameras);
    arena.Take(unsorted, plan.max_tasks());
    arena.Take(ranks, plan.slots());
    arena.Take(runs, plan.slots());
    arena.Take(sort_tables, static_cast<int64_t>(sort_table_bytes()));
    return arena.bytes();
  }
};

// Writes one ray's runs, and returns its number of points in the grid. A whole warp calls it, and
// each lane takes one depth in 32.
__device__ uint32_t WriteRunsOfRay(const BuildArguments& a, int sample, int index) {
  const GatherPlan& plan = a.plan;
  const Ray ray = a.rays[index];
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
  const unsigned earlier_lanes = (1U << lane) - 1;
  const uint32_t outside = plan.tiling.end_rank();
  const uint32_t first_point = plan.shape.PointOf(index, 0);
  const uint32_t end_slot = (index + 1U) * plan.slots_per_ray;
  uint32_t slot = end_slot - plan.slots_per_ray;
  uint32_t points = 0;
  for (int depth = lane; depth - lane < plan.shape.depths; depth += kWarpSize) {
    const Footprint footprint = depth < plan.shape.depths
                                    ? FootprintAt(plan.grid, PointAt(ray, a.depths[depth]))
                                    : Footprint{};
    const unsigned inside = __ballot_sync(kWholeWarp, footprint.first.inside());
    if (inside == 0) continue;
    points += __popc(inside);
    const auto rank_of = [&](int corner) {
      const Cell cell = footprint.CellOf(corner);
      return footprint.ShareOf(corner) > 0
                 ? plan.tiling.RankOf(sample, cell.level,
                                      cell.row * plan.grid.columns() + cell.column)
                 : outside;
    };
    const auto write = [&](uint32_t to, uint32_t rank, int length) {
      a.ranks[to] = rank;
      a.runs[to] = RunDepths(first_point + depth * plan.shape.pixels(), length);
    };
    if (plan.grid.splat == Splat::kBilinear) {
      constexpr int kCorners = CornersOf(Splat::kBilinear);
      for (int corner = 0; corner < kCorners && footprint.first.inside(); ++corner)
        write(slot + kCorners * __popc(inside & earlier_lanes) + corner, rank_of(corner),
              corner + 1);
      slot += kCorners * __popc(inside);
      continue;
    }
    const uint32_t rank = rank_of(0);
    const bool changed = __shfl_up_sync(kWholeWarp, rank, 1) != rank || lane == 0;
    const unsigned changes = __ballot_sync(kWholeWarp, changed);
    if (changed && rank != outside) {
      const auto later = static_cast<int>(changes >> lane >> 1);
      write(slot + __popc(changes & inside & earlier_lanes), rank,
            later == 0 ? kWarpSize - lane : __ffs(later));
    }
    slot += __popc(changes & inside);
  }
  for (slot += lane; slot < end_slot; slot += kWarpSize) {
    a.ranks[slot] = outside;
    a.runs[slot] = RunDepths(0, 1);
  }
  return points;
}

// A warp takes a ray, and blockIdx.y is its camera.
__global__ void __launch_bounds__(kBlockSize) WriteRuns(const __grid_constant__ BuildArguments a) {
  __shared__ uint32_t block_points;
  const FrustumShape& shape = a.plan.shape;
  const auto camera = static_cast<int>(blockIdx.y);
  const auto pixel = static_cast<int>(GlobalThread() / kWarpSize);
  if (threadIdx.x == 0) block_points = 0;
  __syncthreads();
  if (pixel < shape.pixels()) {
    const int sample = camera / (shape.cameras / a.plan.tiling.samples);
    const uint32_t points = WriteRunsOfRay(a, sample, camera * shape.pixels() + pixel);
    if (threadIdx.x % kWarpSize == 0) atomicAdd(&block_points, points);
  }
  __syncthreads();
  if (threadIdx.x == 0 && block_points > 0) atomicAdd(&a.points[camera], block_points);
}

// A warp takes a tile, and each lane one of its cells. It groups consecutive cells greedily into
// tasks of at most Tiling::task_runs runs.
__global__ void CutTasks(const __grid_constant__ BuildArguments a) {
  const Tiling& tiling = a.plan.tiling;
  const auto tile = static_cast<int>(GlobalThread() / kWarpSize);
  if (tile >= tiling.tiles()) return;
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize;

  // The cell's runs are [begin, end). The two binary searches share a loop so that their loads
  // overlap.
  const uint32_t count = a.plan.slots();
  const uint32_t rank = static_cast<uint32_t>(tile) * Tiling::kCells + lane;
  uint32_t begin = 0;
  uint32_t end = 0;
  for (uint32_t step = 1U << (31 - __clz(static_cast<int>(count | 1))); step > 0; step /= 2) {
    if (begin + step <= count && a.ranks[begin + step - 1] < rank) begin += step;
    if (end + step <= count && a.ranks[end + step - 1] <= rank) end += step;
  }

  Task task = tiling.EmptyTask(tile);
  const int cells = min(tiling.level_cells - task.PositionOf(0), Tiling::kCells);
  int end_cell = 0;  // stays 0 unless a task starts at this lane's cell
  for (int first = 0; first < cells;) {
    const uint32_t start = __shfl_sync(kWholeWarp, begin, first);
    const bool fits = lane == first || (lane > first && lane < cells &&
                                        static_cast<int>(end - start) <= tiling.task_runs);
    const int next = first + __popc(__ballot_sync(kWholeWarp, fits));
    if (lane == first) end_cell = next;
    first = next;
  }
  task.first_run = begin;
  task.end_run = __shfl_sync(kWholeWarp, end, max(end_cell - 1, 0));
  task.first_cell = lane;
  task.end_cell = end_cell;
  if (end_cell == 0) return;
  a.unsorted[atomicAdd(&a.counters->total, 1U)] = {
      task, atomicAdd(&a.counters->in_bucket[BucketOf(task)], 1U)};
}

// Moves a sorted run into the plan. It may be there already, with its rank in place of its target.
__device__ void FinishRun(const BuildArguments& a, uint32_t i) {
  const GatherPlan& plan = a.plan;
  const uint32_t rank = a.ranks[i];
  RunDepths run = a.runs[i];
  if (rank == plan.tiling.end_rank()) return;
  const uint32_t ray = plan.shape.RayOf(run.first_point());
  if (plan.grid.splat == Splat::kBilinear) {
    const double depth = a.depths[run.first_point() / plan.shape.pixels() % plan.shape.depths];
    plan.shares[i] = FootprintAt(plan.grid, PointAt(a.rays[ray], depth)).ShareOf(run.length() - 1);
    run = RunDepths(run.first_point(), 1);
  }
  plan.depths[i] = run;
  plan.targets[i] = RunTarget(ray, rank % Tiling::kCells);
}

// Moves unsorted task i to its sorted position, or marks entry i as unused.
__device__ void FinishTask(const BuildArguments& a, uint32_t i) {
  if (i >= a.counters->total) {
    a.plan.tasks[i] = {};
    return;
  }
  auto [task, position] = a.unsorted[i];
  for (int bucket = 0; bucket < BucketOf(task); ++bucket) position += a.counters->in_bucket[bucket];
  a.plan.tasks[position] = task;
}

__global__ void FinishPlan(const __grid_constant__ BuildArguments a, uint32_t* points_per_camera) {
  const auto i = static_cast<uint32_t>(GlobalThread());
  if (i < a.plan.slots()) FinishRun(a, i);
  if (i < a.plan.max_tasks()) FinishTask(a, i);
  if (points_per_camera != nullptr && static_cast<int>(i) < a.plan.shape.cameras)
    points_per_camera[i] = a.points[i];
}

// Points `a.ranks` and `a.runs` at the sorted arrays.
cudaError_t SortRunsAsync(BuildArguments& a, cudaStream_t stream) {
  cub::DoubleBuffer keys(a.ranks, reinterpret_cast<uint32_t*>(a.plan.targets));
  cub::DoubleBuffer values(reinterpret_cast<uint32_t*>(a.runs),
                           reinterpret_cast<uint32_t*>(a.plan.depths));
  const int rank_bits = 32 - __builtin_clz(a.plan.tiling.end_rank());
  size_t table_bytes = a.sort_table_bytes();
  const cudaError_t error = cub::DeviceRadixSort::SortPairs(
      a.sort_tables, table_bytes, keys, values, a.plan.slots(), 0, rank_bits, stream);
  a.ranks = keys.Current();
  a.runs = reinterpret_cast<RunDepths*>(values.Current());
  return error;
}

}  // namespace

int64_t BuildScratchBytes(const GatherPlan& plan) {
  return BuildArguments{plan}.LayOutScratch(nullptr);
}

cudaError_t BuildPlanAsync(const GatherPlan& plan, const Ray* rays, const double* depths,
                           void* scratch, uint32_t* points_per_camera, cudaStream_t stream) {
  BuildArguments a{plan, rays, depths};
  a.LayOutScratch(scratch);
  const auto counter_bytes =
      reinterpret_cast<std::byte*>(a.unsorted) - static_cast<std::byte*>(scratch);
  if (const cudaError_t error = cudaMemsetAsync(scratch, 0, counter_bytes, stream);
      error != cudaSuccess)
    return error;
  const dim3 ray_blocks(BlocksFor(int64_t{plan.shape.pixels()} * kWarpSize), plan.shape.cameras);
  WriteRuns<<<ray_blocks, kBlockSize, 0, stream>>>(a);
  if (const cudaError_t error = cudaGetLastError(); error != cudaSuccess) return error;
  if (const cudaError_t error = SortRunsAsync(a, stream); error != cudaSuccess) return error;
  CutTasks<<<BlocksFor(plan.tiling.end_rank()), kBlockSize, 0, stream>>>(a);
  FinishPlan<<<BlocksFor(std::max(plan.slots(), plan.max_tasks())), kBlockSize, 0, stream>>>(
      a, points_per_camera);
  return cudaGetLastError();
}

}  // namespace bevserve::gpu
