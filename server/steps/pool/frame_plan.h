#pragma once

#include <memory>
#include <string>

#include "server/program/program_builder.h"
#include "server/steps/pool/plan_cache.h"

namespace bevserve {

// The plan for a frame's own calibration. It comes from the cache, or is built while the frame
// loads. The result says how much of each camera reached the grid.
class FramePlan : public StepData {
 public:
  explicit FramePlan(ProgramBuilder& program);

  // Call it once. The steps that follow may use plan().
  void SetUpFor(ProgramBuilder& program, PoolKernel kernel);

  PoolKernel kernel() const { return kernel_; }
  const PoolPlan& plan() const { return *plan_; }

 private:
  absl::Status FindOrBuildAsync(const SlotContext& context);
  absl::Status FinishBuilding(const SlotContext& context) const;
  absl::Status Describe(const FrameContext& done, FrameResult& result) const;

  const StepEvent ready_;
  PoolKernel kernel_ = PoolKernel::kGather;
  PlanCache* cache_ = nullptr;
  std::string key_;
  std::shared_ptr<const PoolPlan> plan_;
  std::shared_ptr<PoolPlan> built_;  // the same, if this frame built it
  double began_ = 0;                 // in seconds since the frame was received
  double lookup_seconds_ = 0;
};

}  // namespace bevserve
