// Sizes a gather plan for one calibration, uploads that, and traces its rays. build.cu does the
// rest.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <new>

#include "kernels/cuda/error.h"
#include "kernels/detail/cuda/launch.cuh"
#include "kernels/detail/gather/build.h"
#include "kernels/detail/gather/storage.h"

namespace bevserve::gpu {
namespace {

// The part of a projection too large for kernel arguments. Unused depths are not uploaded.
struct Tables {
  std::array<CameraProjection, kMaxCameras> cameras;
  std::array<double, kMaxDepthBins> depths;
};

// Pinned host memory.
struct StagingBuffer {
  Tables tables;                             // in
  std::array<uint32_t, kMaxCameras> points;  // out
};

// The device memory that a build needs only while it runs.
struct Scratch {
  Tables* tables = nullptr;
  Ray* rays = nullptr;
  std::byte* rest = nullptr;
  int64_t bytes = 0;

  Scratch(const GatherPlan& plan, void* memory) {
    Arena arena(memory);
    arena.Take(tables, 1);
    arena.Take(rays, plan.shape.rays());
    arena.Take(rest, BuildScratchBytes(plan));
    bytes = arena.bytes();
  }
};

__global__ void TraceRays(const Tables* tables, FrustumShape shape, ImageSize input, Ray* rays) {
  const auto ray = static_cast<int>(GlobalThread());
  if (ray < shape.rays()) rays[ray] = TraceRay(tables->cameras.data(), shape, input, ray);
}

// For a ray from `origin` in any direction: the most that its last depth within the axis' range can
// be, as a multiple of its first. From 1.5 m above a slab 0.2 m thick, that is 1.6 / 1.4.
double DepthRatioWithin(const Axis& axis, Rounding rounding, double origin) {
  const double low = axis.low - (rounding == Rounding::kTruncate ? axis.step : 0);
  const double high = axis.low + axis.cells * axis.step;
  const double rounding_error = 1e-12 * (std::abs(origin) + std::abs(low) + std::abs(high));
  const double near = std::max(low - origin, origin - high) - rounding_error;
  return near > 0 ? (near + high - low + 2 * rounding_error) / near : INFINITY;
}

// A bound on the points that any one ray has in the grid. It is far below the number of depths for
// a thin grid below the cameras, such as that of `surround`.
int MostPointsPerRay(const Projection& projection) {
  const Grid& grid = projection.grid;
  double ratio = 1;
  for (const CameraProjection& camera : projection.cameras) {
    const Vec3 origin = Translation(camera.camera_to_grid);
    ratio = std::max(ratio, std::min({DepthRatioWithin(grid.x, grid.rounding, origin.x),
                                      DepthRatioWithin(grid.y, grid.rounding, origin.y),
                                      DepthRatioWithin(grid.z, grid.rounding, origin.z)}));
  }
  if (std::isinf(ratio)) return projection.shape.depths;
  const std::vector<double>& depths = projection.depths;
  // MakeDepths() gives positive depths in ascending order. Others get no better bound.
  if (depths.front() < 0 || !std::is_sorted(depths.begin(), depths.end()))
    return projection.shape.depths;
  ptrdiff_t most = 0;
  for (auto first = depths.begin(); first != depths.end(); ++first)
    most = std::max(most, std::upper_bound(first, depths.end(), *first * ratio) - first);
  return static_cast<int>(most);
}

GatherPlan EmptyPlanFor(const Projection& projection) {
  return {projection.shape, /*samples=*/1, projection.grid, MostPointsPerRay(projection)};
}

}  // namespace

int64_t Plan::TypicalBytes(const Projection& projection) {
  GatherPlan plan = EmptyPlanFor(projection);
  return plan.LayOut(nullptr) + Scratch(plan, nullptr).bytes;
}

absl::StatusOr<PlanBuilder> PlanBuilder::Create() {
  BEV_ASSIGN_OR_RETURN(PinnedBuffer staging, MakePinned(sizeof(StagingBuffer)));
  BEV_ASSIGN_OR_RETURN(Event built, MakeEvent());
  new (staging.get()) StagingBuffer{};
  return PlanBuilder(std::move(staging), std::move(built));
}

absl::StatusOr<Plan> PlanBuilder::BuildAsync(const Projection& projection, StreamContext context) {
  const FrustumShape& shape = projection.shape;
  GatherPlan arrays = EmptyPlanFor(projection);
  BEV_ASSIGN_OR_RETURN(DeviceBuffer memory,
                       DeviceBuffer::AllocateAsync(arrays.LayOut(nullptr), context));
  BEV_ASSIGN_OR_RETURN(const DeviceBuffer scratch_memory,
                       DeviceBuffer::AllocateAsync(Scratch(arrays, nullptr).bytes, context));
  arrays.LayOut(memory.data());
  const Scratch scratch(arrays, scratch_memory.data());

  auto& staging = *reinterpret_cast<StagingBuffer*>(staging_.get());
  std::copy(projection.cameras.begin(), projection.cameras.end(), staging.tables.cameras.begin());
  std::copy(projection.depths.begin(), projection.depths.end(), staging.tables.depths.begin());
  cameras_ = shape.cameras;
  BEV_RETURN_IF_CUDA_ERROR(cudaMemcpyAsync(scratch.tables, &staging.tables,
                                           offsetof(Tables, depths) + shape.depths * sizeof(double),
                                           cudaMemcpyHostToDevice, context.stream),
                           "uploading calibration");
  TraceRays<<<BlocksFor(shape.rays()), kBlockSize, 0, context.stream>>>(
      scratch.tables, shape, projection.input, scratch.rays);
  BEV_RETURN_IF_ERROR(CheckLaunch("TraceRays"));
  BEV_RETURN_IF_CUDA_ERROR(BuildPlanAsync(arrays, scratch.rays, scratch.tables->depths.data(),
                                          scratch.rest, staging.points.data(), context.stream),
                           "building a gather plan");
  return Plan(std::make_unique<Plan::Storage>(Plan::Storage{arrays, std::move(memory)}));
}

absl::StatusOr<Plan> PlanBuilder::Build(const Projection& projection, StreamContext context) {
  absl::StatusOr<Plan> plan = BuildAsync(projection, context);
  // Wait even after a failure: the next call writes to the staging buffer again.
  BEV_RETURN_IF_CUDA_ERROR(cudaEventRecord(built_.get(), context.stream), "building a gather plan");
  BEV_RETURN_IF_ERROR(Wait(built_));
  if (plan.ok()) plan->points_per_camera_ = points_per_camera();
  return plan;
}

std::vector<int64_t> PlanBuilder::points_per_camera() const {
  const auto& points = reinterpret_cast<const StagingBuffer*>(staging_.get())->points;
  return {points.begin(), points.begin() + cameras_};
}

}  // namespace bevserve::gpu
