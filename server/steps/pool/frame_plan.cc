#include "server/steps/pool/frame_plan.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "server/core/trace_range.h"
#include "server/model/model.h"
#include "server/steps/resources.h"

namespace bevserve {
namespace {

// Beyond any vehicle, and short of a real mounting given in millimetres.
constexpr double kImplausibleMetres = 100;

std::string WhyOutside(const Camera& camera) {
  const Vec3 position = Translation(camera.camera_to_ego);
  const double distance = std::hypot(position.x, position.y, position.z);
  if (distance < kImplausibleMetres) return "check camera_to_ego, intrinsics and ego_to_grid";
  return absl::StrCat("camera_to_ego puts it ", std::round(distance),
                      " m from the origin; is it in millimetres?");
}

void WarnOfCalibration(const Frame& frame, const std::vector<int64_t>& points_per_camera,
                       std::vector<Warning>& warnings) {
  if (std::ranges::max(points_per_camera) == 0) {
    warnings.push_back({WarningKind::kEmptyGrid, "no point fell in the grid, so it is all zeros"});
  }
  for (size_t i = 0; i < points_per_camera.size(); ++i) {
    const Camera& camera = frame.rig.cameras[i];
    const auto warn = [&](WarningKind kind, const auto&... text) {
      warnings.push_back({kind, absl::StrCat(CameraLabel(i, camera.name), text...), camera.name});
    };
    if (points_per_camera[i] == 0) {
      warn(WarningKind::kCameraOutsideGrid, " reaches no cell: ", WhyOutside(camera));
    }
    if (!IsRotation(camera.camera_to_ego)) {
      warn(WarningKind::kNotARotation,
           ".camera_to_ego is not a rotation and a translation; scales and flips belong in "
           "ego_to_grid");
    }
  }
}

}  // namespace

FramePlan::FramePlan(ProgramBuilder& program) : ready_(program.ReserveEvent()) {
  program.BesideLoading([this](const SlotContext& context) { return FindOrBuildAsync(context); },
                        [this](const SlotContext& context) { return FinishBuilding(context); });
  program.AddReport(
      [this](const FrameContext& done, FrameResult& result) { return Describe(done, result); });
  program.AddCommit([this](const FrameContext& /*done*/, FrameResult& /*result*/) {
    if (built_) cache_->Offer(std::move(key_), plan_);
  });
}

void FramePlan::SetUpFor(ProgramBuilder& program, PoolKernel kernel) {
  kernel_ = kernel;
  program.ChargeDevice(PlanBytes(program.backend(), program.frame().projection, kernel));
  program.AddStep([this](const StepContext& step) {
    return built_ ? step.stream.OrderAfter(step.events[ready_]) : absl::OkStatus();
  });
}

absl::Status FramePlan::FindOrBuildAsync(const SlotContext& context) {
  const auto range = TraceRange(Stage::kPlan);
  const Projection& projection = context.frame.projection;
  began_ = SecondsSince(context.received);
  cache_ = &context.device.plans;
  key_ = absl::StrCat(static_cast<int>(kernel_), " ", ExactKey(projection));
  plan_ = cache_->Find(key_);
  lookup_seconds_ = SecondsSince(context.received) - began_;
  if (plan_) return absl::OkStatus();

  Stream& stream = context.streams.Use(*context.slot.plan_stream);
  BEV_RETURN_IF_ERROR(stream.Record(context.events.StartOf(Stage::kPlan)));
  BEV_ASSIGN_OR_RETURN(built_, context.slot.planner->BuildAsync(projection, kernel_, stream));
  plan_ = built_;
  return stream.Record(context.events[ready_]);
}

absl::Status FramePlan::FinishBuilding(const SlotContext& context) const {
  if (!built_) return absl::OkStatus();
  BEV_RETURN_IF_ERROR(context.events[ready_].WaitEagerly());
  context.slot.planner->Finish(*built_);
  return absl::OkStatus();
}

absl::Status FramePlan::Describe(const FrameContext& done, FrameResult& result) const {
  result.plan_cached = !built_;
  result.starts[Stage::kPlan] = began_;
  result.times[Stage::kPlan] = lookup_seconds_;
  if (built_) {
    BEV_ASSIGN_OR_RETURN(result.times[Stage::kPlan],
                         done.events[ready_].SecondsAfter(done.events.StartOf(Stage::kPlan)));
  }
  const Frame& frame = done.frame;
  const std::vector<int64_t>& points = plan_->points_per_camera;
  for (size_t sent = 0; sent < points.size(); ++sent) {
    const size_t i = frame.IndexInRig(sent);
    const Camera& camera = frame.rig.cameras[i];
    result.cameras.push_back(
        {camera.name, points[i], PreprocessingFor(frame.model->view, camera).image_to_input});
  }
  WarnOfCalibration(frame, points, result.warnings);
  return absl::OkStatus();
}

}  // namespace bevserve
