#include "server/steps/history/frame_facts.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "absl/strings/str_cat.h"
#include "kernels/status_macros.h"

namespace bevserve {
namespace {

struct Implausible {
  // A camera's pose has the ego motion during its exposure lag folded in, so it moves a little.
  static constexpr double kCameraMetres = 1;
  static constexpr double kCameraDegrees = 10;
  // Of the interval in training. A model that took every second key frame sees about a half.
  static constexpr double kShortestKeyFrameShare = 0.55;
};

// At the model's own rate, this outlasts one lost frame and not two.
constexpr double kLongestPauseInSpacings = 2.5;

double DegreesBetween(const Affine3& a, const Affine3& b) {
  const auto turn = (Inverse(a).value_or(Affine3()) * b).m;
  const double cosine = std::clamp((turn[0][0] + turn[1][1] + turn[2][2] - 1) / 2, -1.0, 1.0);
  return std::acos(cosine) * 180 / std::numbers::pi;
}

std::string WhyAnotherRig(const Rig& then, const FrameFacts& now) {
  size_t in_both = 0;
  for (size_t i = 0; i < now.rig.cameras.size(); ++i) {
    const Camera& is = now.rig.cameras[i];
    const auto was = std::ranges::find(then.cameras, is.name, &Camera::name);
    if (was == then.cameras.end()) continue;
    ++in_both;
    if (was->size != is.size) return CameraLabel(i, is.name) + " has another image size";
    if (MetresBetween(was->camera_to_ego, is.camera_to_ego) > Implausible::kCameraMetres ||
        DegreesBetween(was->camera_to_ego, is.camera_to_ego) > Implausible::kCameraDegrees)
      return CameraLabel(i, is.name) + " has moved on the vehicle";
  }
  const bool same_cameras = in_both == then.cameras.size() && in_both == now.rig.cameras.size();
  return same_cameras || now.may_lack_cameras ? "" : "the rig has other cameras";
}

// Frames that are counted back need no timestamps, if none has one and the head takes none.
bool AreUntimed(const HistorySettings& settings, int64_t then_ns, const FrameFacts& now) {
  return !GoesByTime(settings, now) && !settings.head_takes_time && then_ns == 0 &&
         now.timestamp_ns == 0;
}

}  // namespace

LongestPause LongestPauseOf(const HistorySettings& settings, const FrameFacts& frame) {
  if (frame.key_frame) return {std::numeric_limits<double>::infinity()};
  if (settings.spacing_seconds == 0) return {settings.max_gap_seconds, "max_gap_seconds"};
  return {kLongestPauseInSpacings * settings.spacing_seconds, "spacing_seconds"};
}

absl::Status CheckTimestamp(const HistorySettings& settings, int64_t then_ns,
                            const FrameFacts& now) {
  if (AreUntimed(settings, then_ns, now)) return absl::OkStatus();
  BEV_RETURN_IF_ERROR(CheckTimeStep(then_ns, now.timestamp_ns));
  if (now.timestamp_ns < then_ns) return absl::OkStatus();  // a new scene
  const double seconds = SecondsBetween(then_ns, now.timestamp_ns);
  const double in_training = settings.spacing_seconds / settings.key_frame_step;
  if (now.key_frame && seconds < Implausible::kShortestKeyFrameShare * in_training) {
    return Invalid("key_frame: it is ", seconds,
                   " s after the last, but the model's key frames were ", in_training,
                   " s apart; leave key_frame out to choose frames by time, or give "
                   "the model's history the key_frame_step that it was trained with");
  }
  return absl::OkStatus();
}

std::string WhyReset(const HistorySettings& settings, const FrameFacts& then,
                     const FrameFacts& now) {
  std::optional<double> seconds;
  if (!AreUntimed(settings, then.timestamp_ns, now)) {
    if (std::string why =
            WhyTimeBreaks(then.timestamp_ns, now.timestamp_ns, LongestPauseOf(settings, now));
        !why.empty())
      return why;
    seconds = SecondsBetween(then.timestamp_ns, now.timestamp_ns);
  }
  if (std::string why = WhyPoseBreaks(then.ego_to_world, now.ego_to_world, seconds); !why.empty())
    return why;
  if (then.key_frame != now.key_frame) return "only one of this frame and the last is a key frame";
  if (std::string why = WhyAnotherRig(then.rig, now); !why.empty()) return why;
  return then.kept_format == now.kept_format
             ? ""
             : "the inputs are of another kind, or have other cameras, channels or dtypes";
}

}  // namespace bevserve
