#include "server/steps/pool/planner.h"

#include <utility>

#include "kernels/status_macros.h"
#include "server/device/cuda/full_pool.h"

namespace bevserve {

int64_t PlanBytes(const Backend& backend, const Projection& projection, PoolKernel kernel) {
  if (!backend.runs_cuda()) return cpu::Plan::MostBuildBytes(projection);
  return kernel == PoolKernel::kStrips ? gpu::StripPlanBytes(projection)
                                       : gpu::Plan::TypicalBytes(projection);
}

absl::StatusOr<std::unique_ptr<Planner>> Planner::Create(const Backend& backend) {
  auto planner = std::make_unique<Planner>();
  if (!backend.runs_cuda()) return planner;
  BEV_ASSIGN_OR_RETURN(gpu::PlanBuilder gather, gpu::PlanBuilder::Create());
  BEV_ASSIGN_OR_RETURN(gpu::StripPlanner strips, gpu::StripPlanner::Create());
  planner->gpu_ =
      std::make_unique<OnGpu>(backend.cuda_pool(), std::move(gather), std::move(strips));
  return planner;
}

absl::StatusOr<std::shared_ptr<PoolPlan>> Planner::BuildAsync(const Projection& projection,
                                                              PoolKernel kernel, Stream& stream) {
  auto plan = std::make_shared<PoolPlan>();
  BEV_RETURN_IF_ERROR(stream.LaunchAsync(
      [&](cpu::ThreadPool& threads) {
        plan->bytes = plan->index.emplace<cpu::Plan>(projection, threads).bytes();
      },
      [&](cudaStream_t handle) { return BuildOnGpuAsync(projection, kernel, handle, *plan); }));
  return plan;
}

absl::Status Planner::BuildOnGpuAsync(const Projection& projection, PoolKernel kernel,
                                      cudaStream_t stream, PoolPlan& plan) {
  const gpu::StreamContext context{stream, gpu_->pool};
  if (kernel == PoolKernel::kGather) {
    BEV_ASSIGN_OR_RETURN(gpu::Plan gather,
                         ExplainFullPool(gpu_->gather.BuildAsync(projection, context)));
    plan.bytes = plan.index.emplace<gpu::Plan>(std::move(gather)).bytes();
    return absl::OkStatus();
  }
  BEV_ASSIGN_OR_RETURN(gpu::StripPlan strips,
                       ExplainFullPool(gpu::StripPlan::AllocateAsync(projection, context)));
  gpu_->strips.Stage(projection);
  BEV_RETURN_IF_ERROR(gpu_->strips.BuildAsync(strips, stream));
  plan.bytes = plan.index.emplace<gpu::StripPlan>(std::move(strips)).bytes();
  return absl::OkStatus();
}

void Planner::Finish(PoolPlan& plan) const {
  if (const auto* on_cpu = std::get_if<cpu::Plan>(&plan.index)) {
    plan.points_per_camera = on_cpu->points_per_camera();
  } else if (std::holds_alternative<gpu::Plan>(plan.index)) {
    plan.points_per_camera = gpu_->gather.points_per_camera();
  } else {
    plan.points_per_camera = gpu_->strips.points_per_camera();
  }
}

}  // namespace bevserve
