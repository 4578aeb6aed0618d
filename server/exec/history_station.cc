#include "server/exec/history_station.h"

#include <algorithm>

#include "kernels/limits.h"
#include "server/model/model.h"

namespace bevserve {
namespace {

// Validation has found each of these maps invertible.
Affine3 Inverted(const Affine3& map) { return Inverse(map).value_or(Affine3()); }

// The most host memory that a kept frame of this sequence takes, with its rig and its projection.
int64_t CalibrationBytes(const Frame& frame) {
  constexpr int64_t kForEachCamera =
      sizeof(Camera) + sizeof(CameraProjection) + kMaxCameraNameBytes;
  return int64_t{sizeof(KeptFrame)} + kForEachCamera * frame.most_cameras() +
         int64_t{sizeof(double)} * frame.projection.shape.depths;
}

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
  const HistoryNeeds& needs = running.program.history;
  FrameHistory& history = running.history;
  FrameFacts facts{.position = turn.position(),
                   .timestamp_ns = frame.timestamp_ns,
                   .key_frame = frame.key_frame,
                   .ego_to_world = frame.ego_to_world,
                   .rig = frame.rig,
                   .may_lack_cameras = frame.model->settings.allows_missing_cameras(),
                   .kept_format = needs.kept_format,
                   .kept_bytes = needs.kept_bytes + CalibrationBytes(frame)};
  BEV_ASSIGN_OR_RETURN(history.choice, turn.history().Choose(facts, budget_));
  history.kept = std::make_shared<KeptFrame>(std::move(facts), frame.projection);
  BEV_ASSIGN_OR_RETURN(history.kept->block,
                       backend_.AllocateLastingAsync(needs.kept_bytes, *stream_));
  running.memory.kept = history.kept->block.get();

  running.Use(*plans_);
  for (const std::shared_ptr<const KeptFrame>& kept : history.choice.places) {
    EarlierFrame& earlier = history.earlier.emplace_back();
    if (!kept) continue;
    BEV_ASSIGN_OR_RETURN(earlier, Align(running, *kept));
  }
  return plans_->Record(running.event(Moment::kEarlierFramesPlanned));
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
  for (CameraProjection& camera : projection.cameras)
    camera.camera_to_grid = grid_then_to_now * camera.camera_to_grid;
  earlier.cameras.resize(now.rig.cameras.size());
  for (size_t i = 0; i < now.rig.cameras.size(); ++i) {
    const auto same = std::ranges::find(then.rig.cameras, now.rig.cameras[i].name, &Camera::name);
    if (same == then.rig.cameras.end()) continue;
    const auto row = static_cast<int>(same - then.rig.cameras.begin());
    earlier.cameras[i] = {row, Inverted(projection.cameras[row].camera_to_grid) *
                                   now.projection.cameras[i].camera_to_grid};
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

void HistoryStation::Keep(const RunningFrame& running, FrameResult& result) {
  const History::Choice& choice = running.history.choice;
  HistoryReport& report = result.history.emplace(HistoryReport{
      .frames_to_rebuild = running.admitted.job.turn->history().Add(running.history.kept, choice),
      .velocity_scale = choice.velocity_scale});
  for (const std::shared_ptr<const KeptFrame>& kept : choice.places) {
    report.places.emplace_back();
    if (kept) report.places.back() = {kept->facts.position, kept->facts.timestamp_ns};
  }
  result.warnings.insert(result.warnings.end(), choice.warnings.begin(), choice.warnings.end());
}

}  // namespace bevserve
