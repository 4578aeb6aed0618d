#pragma once

#include <cstdint>
#include <memory>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/cpu/plan.h"
#include "kernels/cuda/plan.h"
#include "kernels/cuda/strip_plan.h"
#include "server/device/backend.h"

namespace bevserve {

// Gather takes dense weights, and features with channels last. Strips take logits and any strides,
// and flag NaN in them. The CPU's one kernel counts as gather.
enum class PoolKernel : uint8_t { kGather, kStrips };

// Which frustum points fall in which cell. It does not change once its first frame has succeeded,
// and must not outlive the stream that built it.
struct PoolPlan {
  std::variant<std::monostate, cpu::Plan, gpu::Plan, gpu::StripPlan> index;
  int64_t bytes = 0;
  std::vector<int64_t> points_per_camera;  // set by Planner::Finish()
};

// The memory that building a plan takes, its own included.
int64_t PlanBytes(const Backend& backend, const Projection& projection, PoolKernel kernel);

// Builds one plan at a time. For one thread.
class Planner {
 public:
  static absl::StatusOr<std::unique_ptr<Planner>> Create(const Backend& backend);

  // The plan is ready in the stream's order.
  absl::StatusOr<std::shared_ptr<PoolPlan>> BuildAsync(const Projection& projection,
                                                       PoolKernel kernel, Stream& stream);
  // Neither this nor the next build may come before that work has run.
  void Finish(PoolPlan& plan) const;

 private:
  struct OnGpu {
    cudaMemPool_t pool;
    gpu::PlanBuilder gather;
    gpu::StripPlanner strips;
  };

  absl::Status BuildOnGpuAsync(const Projection& projection, PoolKernel kernel, cudaStream_t stream,
                               PoolPlan& plan);

  std::unique_ptr<OnGpu> gpu_;  // null on the CPU
};

}  // namespace bevserve
