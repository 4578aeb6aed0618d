#include "server/pipeline/slot_runner.h"

#include <string>

#include "kernels/status_macros.h"
#include "server/pipeline/size_class.h"
#include "server/pipeline/staging.h"
#include "server/pipeline/warnings.h"

namespace bevserve {

absl::StatusOr<FrameResult> SlotRunner::Process(const Frame& frame, OutputLease output,
                                                PlanCache& plans) {
  const Clock::time_point start = Clock::now();
  busy_ = true;
  absl::StatusOr<FrameResult> result = Run(frame, std::move(output), plans);
  busy_seconds_ += SecondsSince(start);
  busy_ = false;
  return result;
}

absl::StatusOr<FrameResult> SlotRunner::Run(const Frame& frame, OutputLease output,
                                            PlanCache& plans) {
  const int64_t input_bytes = StagedBytes(frame);
  BEV_RETURN_IF_ERROR(GrowInput(input_bytes));
  BEV_ASSIGN_OR_RETURN(std::byte* const grid, output.Acquire());

  // The plan goes first, so that a GPU sorts its points while this thread fills the input.
  Clock::time_point start = Clock::now();
  std::string key = ExactKey(frame.projection);
  std::shared_ptr<const BackendPlan> plan = plans.Find(key);
  const bool cached = plan != nullptr;
  if (!cached) {
    BEV_ASSIGN_OR_RETURN(plan, slot_->BuildPlan(frame.projection));
  }
  const double plan_seconds = SecondsSince(start);

  start = Clock::now();
  BEV_ASSIGN_OR_RETURN(StagedInputs parts, StageInputs(frame, input_.get(), threads_));
  const double decode_seconds = SecondsSince(start);

  const Work work{.plan = plan.get(),
                  .plan_is_new = !cached,
                  .input = {input_.get(), static_cast<size_t>(input_bytes)},
                  .parts = std::move(parts),
                  .grid = {grid, frame.output.dtype, frame.output.layout},
                  .grid_bytes = frame.grid_bytes()};
  BEV_ASSIGN_OR_RETURN(const Outcome outcome, slot_->Run(work));
  if (!cached) plans.Offer(std::move(key), plan);

  FrameResult result{.grid = std::move(output).IntoCord(),
                     .format = frame.output,
                     .channels = frame.channels(),
                     .is_colour = std::holds_alternative<ImageInputs>(frame.inputs),
                     .warnings = FindWarnings(frame, plan->points_per_camera(), outcome.flags),
                     .plan_cached = cached,
                     .times = outcome.times,
                     .lane = lane_,
                     .timeline = outcome.timeline};
  result.times[Stage::kDecode] = decode_seconds;
  result.times[Stage::kPlan] = outcome.times[Stage::kPlan].value_or(plan_seconds);
  for (size_t i = 0; i < frame.rig.cameras.size(); ++i) {
    result.cameras.push_back({frame.rig.cameras[i].name, plan->points_per_camera()[i]});
  }
  return result;
}

absl::Status SlotRunner::GrowInput(int64_t bytes) {
  if (bytes <= input_bytes_) return absl::OkStatus();
  input_.reset();
  input_bytes_ = 0;
  BEV_ASSIGN_OR_RETURN(input_, backend_.AllocateHost(SizeClass(bytes)));
  input_bytes_ = SizeClass(bytes);
  ++allocations_;
  return absl::OkStatus();
}

}  // namespace bevserve
