#include "kernels/cuda/plan.h"

#include <algorithm>

#include "kernels/cuda/error.h"
#include "kernels/cuda/plan_layout.h"

namespace bevserve::gpu {
namespace {

template <typename T>
absl::StatusOr<std::vector<T>> Download(const DeviceBuffer& buffer, cudaStream_t stream) {
  std::vector<T> values(buffer.bytes() / sizeof(T));
  if (values.empty()) return values;
  BEV_RETURN_IF_CUDA_ERROR(
      cudaMemcpyAsync(values.data(), buffer.data(), buffer.bytes(), cudaMemcpyDeviceToHost, stream),
      "downloading a plan");
  BEV_RETURN_IF_CUDA_ERROR(cudaStreamSynchronize(stream), "downloading a plan");
  return values;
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
  BEV_ASSIGN_OR_RETURN(const auto points, Download<PackedPoint>(storage_->points, stream));
  BEV_ASSIGN_OR_RETURN(const auto counts, Download<TaskCounts>(storage_->counts, stream));
  BEV_ASSIGN_OR_RETURN(auto tasks, Download<Task>(storage_->tasks, stream));
  tasks.erase(tasks.begin() + counts[0].heavy, tasks.end() - counts[0].light);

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
