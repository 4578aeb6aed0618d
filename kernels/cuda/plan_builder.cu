// Builds a plan: trace the rays, count each one's kept points, write only those, sort them by
// cell, and cut the tiles into tasks.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#include <new>

#include "kernels/cuda/error.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/plan.h"
#include "kernels/cuda/plan_layout.h"
#include "kernels/limits.h"

namespace bevserve::gpu {
namespace {

static_assert(Tiling::kCells == kWarpSize, "CutTasks gives each cell of a tile to a lane");

// The part of a projection too large for kernel arguments. Unused depths are not uploaded.
struct Tables {
  std::array<CameraProjection, kMaxCameras> cameras;
  std::array<double, kMaxDepthBins> depths;
};

// In pinned memory: what the host sends, and the running totals that the GPU writes back.
struct Mailbox {
  Tables tables;
  std::array<uint32_t, kMaxCameras> points_through_camera;
};

// Numbers the cells tile by tile. That rank is the sort key.
struct TileOrder {
  int across;
  int down;
  int levels;

  explicit TileOrder(const Grid& grid)
      : across(CeilDiv(grid.columns(), Tiling::kColumns)),
        down(CeilDiv(grid.rows(), Tiling::kRows)),
        levels(grid.levels()) {}

  __host__ __device__ int tiles() const { return across * down * levels; }

  int rank_bits() const {
    int bits = Tiling::kCellBits;
    while (int64_t{1} << bits < int64_t{tiles()} * Tiling::kCells) ++bits;
    return bits;
  }

  __device__ uint32_t RankOf(Cell cell) const {
    const int tile =
        (cell.level * down + cell.row / Tiling::kRows) * across + cell.column / Tiling::kColumns;
    return tile * Tiling::kCells + cell.row % Tiling::kRows * Tiling::kColumns +
           cell.column % Tiling::kColumns;
  }

  __device__ Cell FirstCellOf(int tile) const {
    return {tile / across / down, tile / across % down * Tiling::kRows,
            tile % across * Tiling::kColumns};
  }
};

// Device pointers.
struct Frustum {
  FrustumShape shape;
  Grid grid;
  const Tables* tables;
  Ray* rays;
  uint32_t* ends;  // each ray's number of kept points, and after the scan the running total
};

__global__ void TraceRays(Frustum frustum, ImageSize input) {
  const auto ray = static_cast<int>(GlobalThread());
  if (ray >= frustum.shape.rays()) return;
  frustum.rays[ray] = TraceRay(frustum.tables->cameras.data(), frustum.shape, input, ray);
}

// Walks a ray with a whole warp, a depth to a lane. Calls keep(cell, depth, n) for the ray's nth
// kept point, and returns their number.
template <typename Keep>
__device__ uint32_t WalkRay(const Frustum& frustum, int index, Keep keep) {
  const Ray ray = frustum.rays[index];
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
  uint32_t kept = 0;
  for (int first = 0; first < frustum.shape.depths; first += kWarpSize) {
    const int depth = first + lane;
    const Cell cell = depth < frustum.shape.depths
                          ? CellAt(frustum.grid, ray, frustum.tables->depths[depth])
                          : Cell{};
    const unsigned inside = __ballot_sync(kWholeWarp, cell.inside());
    if (cell.inside()) keep(cell, depth, kept + __popc(inside & ((1U << lane) - 1)));
    kept += __popc(inside);
  }
  return kept;
}

__global__ void CountPoints(Frustum frustum) {
  const auto ray = static_cast<int>(GlobalThread() / kWarpSize);
  if (ray >= frustum.shape.rays()) return;
  const uint32_t kept = WalkRay(frustum, ray, [](Cell, int, uint32_t) {});
  if (threadIdx.x % kWarpSize == 0) frustum.ends[ray] = kept;
}

__global__ void ReportTotals(Frustum frustum, Mailbox* mailbox) {
  mailbox->points_through_camera[threadIdx.x] =
      frustum.ends[(threadIdx.x + 1) * frustum.shape.pixels() - 1];
}

__global__ void WritePoints(Frustum frustum, TileOrder order, uint32_t* ranks,
                            PackedPoint* points) {
  const auto ray = static_cast<int>(GlobalThread() / kWarpSize);
  if (ray >= frustum.shape.rays()) return;
  const uint32_t start = ray == 0 ? 0 : frustum.ends[ray - 1];
  if (start == frustum.ends[ray]) return;
  WalkRay(frustum, ray, [&](Cell cell, int depth, uint32_t n) {
    const uint32_t rank = order.RankOf(cell);
    ranks[start + n] = rank;
    points[start + n] = PackedPoint(frustum.shape.PointOf(ray, depth), rank % Tiling::kCells);
  });
}

// A warp to a tile: packs its cells, in order, into as few tasks as hold them.
__global__ void CutTasks(const uint32_t* sorted_ranks, uint32_t count, TileOrder order, Task* tasks,
                         uint32_t capacity, TaskCounts* counts) {
  const auto tile = static_cast<int>(GlobalThread() / kWarpSize);
  if (tile >= order.tiles()) return;
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize;

  // Two binary searches in step, so that their loads overlap.
  const uint32_t rank = tile * Tiling::kCells + lane;
  uint32_t begin = 0;
  uint32_t end = 0;
  for (uint32_t step = 1U << (31 - __clz(static_cast<int>(count | 1))); step > 0; step /= 2) {
    if (begin + step <= count && sorted_ranks[begin + step - 1] < rank) begin += step;
    if (end + step <= count && sorted_ranks[end + step - 1] <= rank) end += step;
  }

  int end_cell = 0;  // stays 0 unless a task starts at this lane's cell
  for (int first = 0; first < kWarpSize;) {
    const uint32_t start = __shfl_sync(kWholeWarp, begin, first);
    const bool fits = lane == first || (lane > first && end - start <= Tiling::kTaskPoints);
    const int next = first + __popc(__ballot_sync(kWholeWarp, fits));
    if (lane == first) end_cell = next;
    first = next;
  }
  const uint32_t end_point = __shfl_sync(kWholeWarp, end, max(end_cell - 1, 0));
  if (end_cell == 0) return;

  const uint32_t slot = end_point - begin > Tiling::kHeavyPoints
                            ? atomicAdd(&counts->heavy, 1U)
                            : capacity - 1 - atomicAdd(&counts->light, 1U);
  const Cell corner = order.FirstCellOf(tile);
  tasks[slot] = {begin,
                 end_point,
                 static_cast<uint16_t>(corner.level),
                 static_cast<uint16_t>(corner.row),
                 static_cast<uint16_t>(corner.column),
                 static_cast<uint8_t>(lane),
                 static_cast<uint8_t>(end_cell)};
}

// Runs a CUB algorithm, which is called once to size its scratch and once to work.
template <typename Algorithm>
absl::Status RunCubAsync(const char* doing, StreamContext context, Algorithm algorithm) {
  size_t bytes = 0;
  BEV_RETURN_IF_CUDA_ERROR(algorithm(nullptr, bytes), doing);
  BEV_ASSIGN_OR_RETURN(const DeviceBuffer scratch,
                       DeviceBuffer::AllocateAsync(static_cast<int64_t>(bytes), context));
  return ToStatus(algorithm(scratch.data(), bytes), doing);
}

absl::Status CountAsync(const Frustum& frustum, ImageSize input, Mailbox* mailbox,
                        StreamContext context) {
  const int rays = frustum.shape.rays();
  TraceRays<<<BlocksFor(rays), kBlockSize, 0, context.stream>>>(frustum, input);
  BEV_RETURN_IF_ERROR(CheckLaunch("TraceRays"));
  CountPoints<<<BlocksFor(int64_t{rays} * kWarpSize), kBlockSize, 0, context.stream>>>(frustum);
  BEV_RETURN_IF_ERROR(CheckLaunch("CountPoints"));
  BEV_RETURN_IF_ERROR(
      RunCubAsync("summing point counts", context, [&](void* scratch, size_t& size) {
        return cub::DeviceScan::InclusiveSum(scratch, size, frustum.ends, rays, context.stream);
      }));
  ReportTotals<<<1, frustum.shape.cameras, 0, context.stream>>>(frustum, mailbox);
  return CheckLaunch("ReportTotals");
}

// Fills `storage.points`, and returns their ranks. The sort is stable, so within a cell the points
// keep the order of rays and depths, which fixes the order of the sums.
absl::StatusOr<DeviceBuffer> SortPointsAsync(const Frustum& frustum, uint32_t count,
                                             Plan::Storage& storage, StreamContext context) {
  if (count == 0) return DeviceBuffer();
  const TileOrder order(frustum.grid);
  BEV_ASSIGN_OR_RETURN(storage.points, AllocateArrayAsync<PackedPoint>(count, context));
  BEV_ASSIGN_OR_RETURN(DeviceBuffer sorted_ranks, AllocateArrayAsync<uint32_t>(count, context));
  BEV_ASSIGN_OR_RETURN(const DeviceBuffer ranks, AllocateArrayAsync<uint32_t>(count, context));
  BEV_ASSIGN_OR_RETURN(const DeviceBuffer points, AllocateArrayAsync<PackedPoint>(count, context));
  const unsigned blocks = BlocksFor(int64_t{frustum.shape.rays()} * kWarpSize);
  WritePoints<<<blocks, kBlockSize, 0, context.stream>>>(frustum, order, ranks.data<uint32_t>(),
                                                         points.data<PackedPoint>());
  BEV_RETURN_IF_ERROR(CheckLaunch("WritePoints"));
  BEV_RETURN_IF_ERROR(RunCubAsync("sorting points", context, [&](void* scratch, size_t& size) {
    return cub::DeviceRadixSort::SortPairs(scratch, size, ranks.data<uint32_t>(),
                                           sorted_ranks.data<uint32_t>(), points.data<uint32_t>(),
                                           storage.points.data<uint32_t>(), count, 0,
                                           order.rank_bits(), context.stream);
  }));
  return sorted_ranks;
}

absl::Status CutTasksAsync(const DeviceBuffer& sorted_ranks, uint32_t count, const Grid& grid,
                           Plan::Storage& storage, StreamContext context) {
  const TileOrder order(grid);
  // Any two neighbouring tasks of a tile hold more than kTaskPoints between them.
  const auto full_tasks = CeilDiv<uint32_t>(count, Tiling::kTaskPoints);
  storage.task_capacity = order.tiles() + 2 * full_tasks;
  storage.likely_tasks = order.tiles() + full_tasks;
  BEV_ASSIGN_OR_RETURN(storage.tasks, AllocateArrayAsync<Task>(storage.task_capacity, context));
  BEV_ASSIGN_OR_RETURN(storage.counts, AllocateArrayAsync<TaskCounts>(1, context));
  BEV_RETURN_IF_CUDA_ERROR(
      cudaMemsetAsync(storage.counts.data(), 0, sizeof(TaskCounts), context.stream),
      "clearing task counts");
  CutTasks<<<BlocksFor(int64_t{order.tiles()} * kWarpSize), kBlockSize, 0, context.stream>>>(
      sorted_ranks.data<uint32_t>(), count, order, storage.tasks.data<Task>(),
      storage.task_capacity, storage.counts.data<TaskCounts>());
  return CheckLaunch("CutTasks");
}

}  // namespace

absl::StatusOr<PlanBuilder> PlanBuilder::Create() {
  BEV_ASSIGN_OR_RETURN(PinnedBuffer mailbox, MakePinned(sizeof(Mailbox)));
  BEV_ASSIGN_OR_RETURN(Event counted, MakeEvent());
  new (mailbox.get()) Mailbox{};
  return PlanBuilder(std::move(mailbox), std::move(counted));
}

absl::StatusOr<Plan> PlanBuilder::Build(const Projection& projection, StreamContext context) {
  const FrustumShape& shape = projection.shape;
  const auto table_bytes =
      static_cast<int64_t>(offsetof(Tables, depths) + shape.depths * sizeof(double));
  BEV_ASSIGN_OR_RETURN(const DeviceBuffer tables,
                       DeviceBuffer::AllocateAsync(table_bytes, context));
  BEV_ASSIGN_OR_RETURN(const DeviceBuffer rays, AllocateArrayAsync<Ray>(shape.rays(), context));
  BEV_ASSIGN_OR_RETURN(const DeviceBuffer ends,
                       AllocateArrayAsync<uint32_t>(shape.rays(), context));
  const Frustum frustum{shape, projection.grid, tables.data<Tables>(), rays.data<Ray>(),
                        ends.data<uint32_t>()};

  auto* mailbox = reinterpret_cast<Mailbox*>(mailbox_.get());
  std::copy(projection.cameras.begin(), projection.cameras.end(), mailbox->tables.cameras.begin());
  std::copy(projection.depths.begin(), projection.depths.end(), mailbox->tables.depths.begin());
  BEV_RETURN_IF_CUDA_ERROR(cudaMemcpyAsync(tables.data(), &mailbox->tables, table_bytes,
                                           cudaMemcpyHostToDevice, context.stream),
                           "uploading calibration");
  // Wait even after a failure: the next call writes to the mailbox again.
  const absl::Status counting = CountAsync(frustum, projection.input, mailbox, context);
  BEV_RETURN_IF_CUDA_ERROR(cudaEventRecord(counted_.get(), context.stream), "counting points");
  BEV_RETURN_IF_ERROR(Wait(counted_));
  BEV_RETURN_IF_ERROR(counting);

  Plan plan(projection);
  uint32_t count = 0;
  for (int camera = 0; camera < shape.cameras; ++camera) {
    plan.points_per_camera_.push_back(mailbox->points_through_camera[camera] - count);
    count = mailbox->points_through_camera[camera];
  }
  BEV_ASSIGN_OR_RETURN(const DeviceBuffer ranks,
                       SortPointsAsync(frustum, count, *plan.storage_, context));
  BEV_RETURN_IF_ERROR(CutTasksAsync(ranks, count, projection.grid, *plan.storage_, context));
  return plan;
}

}  // namespace bevserve::gpu
