#include "kernels/cuda/plan.h"

#include <algorithm>
#include <numeric>

#include "kernels/cuda/error.h"
#include "kernels/cuda/plan_layout.h"

namespace bevserve::gpu {
namespace {

// Appends `count` elements of a device array, from `first` on.
template <typename T>
absl::Status Download(const DeviceBuffer& array, int64_t first, int64_t count, cudaStream_t stream,
                      std::vector<T>& out) {
  if (count == 0) return absl::OkStatus();
  out.resize(out.size() + count);
  BEV_RETURN_IF_CUDA_ERROR(cudaMemcpyAsync(&out[out.size() - count], array.data<T>() + first,
                                           count * sizeof(T), cudaMemcpyDeviceToHost, stream),
                           "downloading a plan");
  return ToStatus(cudaStreamSynchronize(stream), "downloading a plan");
}

}  // namespace

Plan::Plan(const Projection& projection)
    : shape_(projection.shape), grid_(projection.grid), storage_(std::make_unique<Storage>()) {}
Plan::Plan(Plan&&) noexcept = default;
Plan& Plan::operator=(Plan&&) noexcept = default;
Plan::~Plan() = default;

int64_t Plan::bytes() const {
  return storage_->points.bytes() + storage_->tasks.bytes() + storage_->counts.bytes();
}

absl::StatusOr<std::vector<PlanEntry>> Plan::Entries(cudaStream_t stream) const {
  const Storage& storage = *storage_;
  std::vector<PackedPoint> points;
  std::vector<TaskCounts> counts;
  std::vector<Task> tasks;
  const int64_t point_count = std::reduce(points_per_camera_.begin(), points_per_camera_.end());
  BEV_RETURN_IF_ERROR(Download(storage.points, 0, point_count, stream, points));
  BEV_RETURN_IF_ERROR(Download(storage.counts, 0, 1, stream, counts));
  const auto [heavy, light] = counts[0];
  BEV_RETURN_IF_ERROR(Download(storage.tasks, 0, heavy, stream, tasks));
  BEV_RETURN_IF_ERROR(Download(storage.tasks, storage.task_capacity - light, light, stream, tasks));

  std::vector<PlanEntry> entries;
  entries.reserve(points.size());
  for (const Task& task : tasks) {
    for (uint32_t i = task.first_point; i < task.end_point; ++i) {
      const Cell cell = task.CellAt(static_cast<int>(points[i].cell()));
      entries.push_back({IndexOf(grid_, cell), points[i].index()});
    }
  }
  std::ranges::stable_sort(entries, {}, &PlanEntry::cell);
  return entries;
}

}  // namespace bevserve::gpu
