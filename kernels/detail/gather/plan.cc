#include "kernels/cuda/plan.h"

#include <algorithm>

#include "kernels/detail/cuda/download.h"
#include "kernels/detail/gather/storage.h"

namespace bevserve::gpu {

Plan::Plan(std::unique_ptr<Storage> storage) : storage_(std::move(storage)) {}
Plan::Plan(Plan&&) noexcept = default;
Plan& Plan::operator=(Plan&&) noexcept = default;
Plan::~Plan() = default;

const FrustumShape& Plan::shape() const { return storage_->arrays.shape; }
const Grid& Plan::grid() const { return storage_->arrays.grid; }
int64_t Plan::bytes() const { return storage_->memory.bytes(); }

absl::StatusOr<std::vector<PlanEntry>> Plan::Entries(cudaStream_t stream) const {
  const GatherPlan& plan = storage_->arrays;
  BEV_ASSIGN_OR_RETURN(const auto tasks, Download(plan.tasks, plan.max_tasks(), stream));
  const uint32_t runs = std::ranges::max(tasks, {}, &Task::end_run).end_run;
  BEV_ASSIGN_OR_RETURN(const auto depths, Download(plan.depths, runs, stream));
  BEV_ASSIGN_OR_RETURN(const auto targets, Download(plan.targets, runs, stream));
  std::vector<PlanEntry> entries;
  for (const Task& task : tasks) {
    for (uint32_t run = task.first_run; run < task.end_run; ++run) {
      const uint32_t cell =
          task.level * plan.tiling.level_cells + task.PositionOf(targets[run].cell());
      for (int step = 0; step < depths[run].length(); ++step) {
        entries.push_back({cell, depths[run].first_point() + step * shape().pixels()});
      }
    }
  }
  std::ranges::stable_sort(entries, {}, &PlanEntry::cell);
  return entries;
}

}  // namespace bevserve::gpu
