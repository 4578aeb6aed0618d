#include "server/steps/history/frame_history.h"

#include <algorithm>

#include "kernels/limits.h"
#include "server/core/mutex.h"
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

// What builds the earlier frames' plans for one model. Plans need no pixels, so they have a stream
// of their own, and are built while the encoder runs.
class FrameHistory::Planners : public StepData {
 public:
  // A planner is slow to make, and is busy until the device has built its plan. Any thread may give
  // it back.
  absl::StatusOr<std::shared_ptr<Planner>> Borrow(const Backend& backend) {
    std::unique_ptr<Planner> planner;
    if (const MutexLock lock(mutex_); !idle_.empty()) {
      planner = std::move(idle_.back());
      idle_.pop_back();
    }
    if (!planner) {
      BEV_ASSIGN_OR_RETURN(planner, Planner::Create(backend));
    }
    return std::shared_ptr<Planner>(planner.release(), [this](Planner* returned) {
      const MutexLock lock(mutex_);
      idle_.emplace_back(returned);
    });
  }

  std::unique_ptr<Stream> stream;

 private:
  Mutex mutex_;
  std::vector<std::unique_ptr<Planner>> idle_ ABSL_GUARDED_BY(mutex_);
};

FrameHistory::FrameHistory(ProgramBuilder& program) : planned_(program.ReserveEvent()) {
  program.AwaitTurn([this](const TurnContext& turn) { return BeginTurn(turn); });
  program.AddCommit([this](const FrameContext& /*done*/, FrameResult& result) { Keep(result); });
}

Buffer FrameHistory::ReserveKept(ProgramBuilder& program, int64_t bytes, std::string_view format) {
  absl::StrAppend(&kept_format_, bytes, " bytes of ", format, "; ");
  program.ChargeDevice(Padded(bytes));
  return {Buffer::Space::kKept, std::exchange(kept_bytes_, kept_bytes_ + Padded(bytes))};
}

absl::Status FrameHistory::BeginTurn(const TurnContext& turn) {
  const Frame& frame = turn.frame;
  const ModelSettings& settings = frame.model->settings;
  auto& planners = turn.of_model.Get<Planners>();
  if (!planners.stream) {
    BEV_ASSIGN_OR_RETURN(planners.stream, turn.backend.CreateStream(turn.threads));
  }
  FrameFacts facts{.position = turn.position,
                   .timestamp_ns = frame.timestamp_ns,
                   .key_frame = frame.key_frame,
                   .ego_to_world = frame.ego_to_world,
                   .rig = frame.rig,
                   .may_lack_cameras = settings.allows_missing_cameras(),
                   .kept_format = kept_format_,
                   .kept_bytes = kept_bytes_ + CalibrationBytes(frame),
                   .history_only = frame.history_only};
  history_ = &turn.states.Get<History>(settings.history.value_or(HistorySettings()), turn.sender);
  BEV_ASSIGN_OR_RETURN(choice_, history_->Choose(facts, turn.budget));
  kept_ = std::make_shared<KeptFrame>(std::move(facts), frame.projection);
  BEV_ASSIGN_OR_RETURN(kept_->block, turn.backend.AllocateLastingAsync(kept_bytes_, turn.stream));
  turn.kept = kept_->block.get();

  turn.streams.Use(*planners.stream);
  for (const std::shared_ptr<const KeptFrame>& kept : choice_.places) {
    EarlierFrame& earlier = earlier_.emplace_back();
    if (!kept) continue;
    BEV_ASSIGN_OR_RETURN(earlier, Align(turn, *kept, planners));
  }
  return planners.stream->Record(turn.events[planned_]);
}

absl::StatusOr<EarlierFrame> FrameHistory::Align(const TurnContext& turn, const KeptFrame& kept,
                                                 Planners& planners) {
  const Frame& now = turn.frame;
  const FrameFacts& then = kept.facts;
  // The world's large coordinates cancel here, before anything is rounded to fp32.
  const Affine3 ego_then_to_now = Inverted(now.ego_to_world) * then.ego_to_world;
  const Affine3 grid_then_to_now =
      now.rig.ego_to_grid * ego_then_to_now * Inverted(then.rig.ego_to_grid);

  EarlierFrame earlier{.is_missing = false,
                       .memory = {.kept = kept.block.get()},
                       .grid_now_to_then = Inverted(grid_then_to_now),
                       .seconds_ago = SecondsBetween(then.timestamp_ns, now.timestamp_ns)};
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

  if (!pool_kernel_) return earlier;
  BEV_ASSIGN_OR_RETURN(const std::shared_ptr<Planner> planner, planners.Borrow(turn.backend));
  borrowed_planners_.push_back(planner);
  BEV_ASSIGN_OR_RETURN(earlier.plan,
                       planner->BuildAsync(projection, *pool_kernel_, *planners.stream));
  return earlier;
}

void FrameHistory::Keep(FrameResult& result) const {
  HistoryReport& report =
      result.history.emplace(HistoryReport{.frames_to_rebuild = history_->Add(kept_, choice_),
                                           .velocity_scale = choice_.velocity_scale});
  for (const std::shared_ptr<const KeptFrame>& kept : choice_.places) {
    report.places.emplace_back();
    if (kept) report.places.back() = {kept->facts.position, kept->facts.timestamp_ns};
  }
  result.warnings.insert(result.warnings.end(), choice_.warnings.begin(), choice_.warnings.end());
}

}  // namespace bevserve
