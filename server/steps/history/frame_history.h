#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/program/program_builder.h"
#include "server/steps/history/history.h"
#include "server/steps/pool/planner.h"

namespace bevserve {

// One place in a frame's history.
struct EarlierFrame {
  bool is_missing = true;  // if so, the rest are unset
  FrameMemory memory;      // only Space::kKept, which has the same layout as the current frame's
  Affine3 grid_now_to_then;
  double seconds_ago = 0;
  struct Camera {
    int row = 0;  // in that frame's tensors
    Affine3 now_to_then;
  };
  // For each of the current frame's cameras, and empty for one that the earlier frame lacked.
  std::vector<std::optional<Camera>> cameras;
  // For its cameras as seen from the current grid. Ready at FrameHistory::planned().
  std::shared_ptr<const PoolPlan> plan;
};

// One frame's use of its sequence's History. At its turn it chooses the earlier frames, starts
// their plans, and allocates what this frame will keep. The frame joins the history only if it
// succeeds.
class FrameHistory : public StepData {
 public:
  // The first call makes the frame await its turn, so the steps that follow may use the history.
  static FrameHistory& Await(ProgramBuilder& program) {
    return program.data().Get<FrameHistory>(program);
  }

  explicit FrameHistory(ProgramBuilder& program);

  // Device memory for later frames to read. `format` tells it from others of the same size. What
  // has a row for each camera needs room for Frame::most_cameras(), so that all frames lie alike.
  Buffer ReserveKept(ProgramBuilder& program, int64_t bytes, std::string_view format);
  // Asks for EarlierFrame::plan.
  void PlanEarlierFrames(PoolKernel kernel) { pool_kernel_ = kernel; }
  StepEvent planned() const { return planned_; }

  // From the frame's turn on.
  const std::vector<EarlierFrame>& earlier() const { return earlier_; }  // newest first
  double velocity_scale() const { return choice_.velocity_scale; }       // see HistoryReport

 private:
  class Planners;

  absl::Status BeginTurn(const TurnContext& turn);
  absl::StatusOr<EarlierFrame> Align(const TurnContext& turn, const KeptFrame& kept,
                                     Planners& planners);
  void Keep(FrameResult& result) const;

  const StepEvent planned_;
  int64_t kept_bytes_ = 0;
  std::string kept_format_;  // two frames can read each other's Space::kKept if they have the same
  std::optional<PoolKernel> pool_kernel_;

  History* history_ = nullptr;
  History::Choice choice_;
  std::vector<EarlierFrame> earlier_;  // for each of the choice's places
  std::vector<std::shared_ptr<Planner>> borrowed_planners_;
  std::shared_ptr<KeptFrame> kept_;
};

}  // namespace bevserve
