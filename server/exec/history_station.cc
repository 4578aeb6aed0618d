#include "server/exec/history_station.h"

#include "absl/strings/str_cat.h"

namespace bevserve {
namespace {

// Validation has found each of these maps invertible.
Affine3 Inverted(const Affine3& map) { return Inverse(map).value_or(Affine3()); }

}  // namespace

absl::StatusOr<std::unique_ptr<HistoryStation>> HistoryStation::Create(Backend& backend,
                                                                       cpu::ThreadPool& threads,
                                                                       Budget& budget) {
  std::unique_ptr<HistoryStation> station(new HistoryStation(backend, budget));
  BEV_ASSIGN_OR_RETURN(station->stream_, backend.CreateStream(threads));
  BEV_ASSIGN_OR_RETURN(station->plans_, backend.CreateStream(threads));
  return station;
}

absl::Status HistoryStation::BeginTurn(RunningFrame& running) {
  const Frame& frame = running.frame();
  const Turn& turn = *running.admitted.job.turn;
  FrameHistory& history = running.history;
  FrameFacts facts{turn.position(), frame.timestamp_ns, frame.ego_to_world, frame.rig,
                   running.program.history.kept_format};
  history.choice = turn.history().Choose(facts);
  BEV_RETURN_IF_ERROR(AllocateKept(running, std::move(facts)));

  running.Use(*plans_);
  for (const std::shared_ptr<const KeptFrame>& kept : history.choice.places) {
    EarlierFrame& earlier = history.earlier.emplace_back();
    if (!kept) continue;
    BEV_RETURN_IF_ERROR(stream_->OrderAfter(*kept->written));
    BEV_ASSIGN_OR_RETURN(earlier, Align(running, *kept));
  }
  return plans_->Record(running.event(Moment::kEarlierFramesPlanned));
}

absl::Status HistoryStation::AllocateKept(RunningFrame& running, FrameFacts facts) {
  const int64_t bytes = running.program.history.kept_bytes;
  std::optional<Budget::Charge> charge =
      budget_.TryCharge(running.admitted.job.turn->sequence().sender(), bytes);
  if (!charge) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "there is no room to keep this frame's ", bytes,
        " bytes: the server's --history-mib, or this client's share of it, is full at ",
        budget_.used(), " bytes in all"));
  }
  auto kept =
      std::make_shared<KeptFrame>(std::move(facts), running.frame().projection, *std::move(charge));
  BEV_ASSIGN_OR_RETURN(kept->block, backend_.AllocateAsync(bytes, *stream_));
  BEV_ASSIGN_OR_RETURN(kept->written, backend_.CreateEvent());
  running.memory.kept = kept->block.get();
  running.history.kept = std::move(kept);
  return absl::OkStatus();
}

absl::StatusOr<EarlierFrame> HistoryStation::Align(RunningFrame& running, const KeptFrame& kept) {
  const Frame& now = running.frame();
  const FrameFacts& then = kept.facts;
  // The world's large coordinates cancel here, before anything is rounded to fp32.
  const Affine3 ego_then_to_now = Inverted(now.ego_to_world) * then.ego_to_world;
  const Affine3 grid_then_to_now =
      now.rig.ego_to_grid * ego_then_to_now * Inverted(then.rig.ego_to_grid);

  EarlierFrame earlier{.is_missing = false,
                       .memory = {.kept = kept.block.get()},
                       .grid_now_to_then = Inverted(grid_then_to_now)};
  Projection projection = kept.projection;
  for (size_t i = 0; i < projection.cameras.size(); ++i) {
    Affine3& camera_to_grid = projection.cameras[i].camera_to_grid;
    camera_to_grid = grid_then_to_now * camera_to_grid;
    earlier.cameras_now_to_then.push_back(Inverted(camera_to_grid) *
                                          now.projection.cameras[i].camera_to_grid);
  }
  const std::optional<PoolKernel> kernel = running.program.history.pool_kernel;
  if (!kernel) return earlier;
  BEV_ASSIGN_OR_RETURN(const std::shared_ptr<Planner> planner, BorrowPlanner());
  running.history.planners.push_back(planner);
  BEV_ASSIGN_OR_RETURN(earlier.plan, planner->BuildAsync(projection, *kernel, *plans_));
  return earlier;
}

// A planner is slow to make, and is busy until the device has built its plan.
absl::StatusOr<std::shared_ptr<Planner>> HistoryStation::BorrowPlanner() {
  std::unique_ptr<Planner> planner;
  if (const MutexLock lock(mutex_); !idle_planners_.empty()) {
    planner = std::move(idle_planners_.back());
    idle_planners_.pop_back();
  }
  if (!planner) {
    BEV_ASSIGN_OR_RETURN(planner, backend_.CreatePlanner());
  }
  return std::shared_ptr<Planner>(planner.release(), [this](Planner* returned) {
    const MutexLock lock(mutex_);
    idle_planners_.emplace_back(returned);
  });
}

absl::Status HistoryStation::EndTurn(RunningFrame& running, Stream& stream) {
  FrameHistory& history = running.history;
  std::unique_ptr<Turn>& turn = running.admitted.job.turn;
  BEV_RETURN_IF_ERROR(stream.Record(*history.kept->written));
  history.frames_to_rebuild = turn->history().Add(history.kept, history.choice);
  turn.reset();
  return absl::OkStatus();
}

}  // namespace bevserve
