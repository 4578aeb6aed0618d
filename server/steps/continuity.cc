#include "server/steps/continuity.h"

#include <cmath>
#include <utility>

#include "kernels/status_macros.h"

namespace bevserve {
namespace {

// What no vehicle does between two frames of one scene.
struct NoVehicle {
  static constexpr double kPoseErrorMetres = 1;
  static constexpr double kMetresPerSecond = 100;
  static constexpr double kMetresWithoutTimestamps = 50;
  // No rig runs at 500 Hz, and frames that are stamped in microseconds seem at least that fast.
  static constexpr double kShortestSeconds = 0.002;
};

}  // namespace

double SecondsBetween(int64_t then_ns, int64_t now_ns) {
  // The difference may not fit an int64_t.
  return static_cast<double>(static_cast<uint64_t>(now_ns) - static_cast<uint64_t>(then_ns)) / 1e9;
}

double MetresBetween(const Affine3& a, const Affine3& b) {
  return std::hypot(a.m[0][3] - b.m[0][3], a.m[1][3] - b.m[1][3], a.m[2][3] - b.m[2][3]);
}

absl::Status CheckTimeStep(int64_t then_ns, int64_t now_ns) {
  if (now_ns == 0 && then_ns >= 0) {
    return Invalid(
        "timestamp_ns: it is missing, and the answer depends on earlier frames; give each frame's "
        "time in nanoseconds, or set reset_history if a scene starts at 0");
  }
  if (now_ns < then_ns || SecondsBetween(then_ns, now_ns) >= NoVehicle::kShortestSeconds)
    return absl::OkStatus();
  return Invalid("timestamp_ns: it is only ", now_ns - then_ns,
                 " after the last frame's; give nanoseconds, not microseconds, milliseconds or "
                 "seconds, and send each frame once");
}

std::string WhyTimeBreaks(int64_t then_ns, int64_t now_ns, LongestPause longest) {
  if (now_ns < then_ns)
    return absl::StrCat("timestamp_ns is ", now_ns, ", which is not after the last frame's, ",
                        then_ns);
  const double seconds = SecondsBetween(then_ns, now_ns);
  if (seconds <= longest.seconds) return "";
  return absl::StrCat("the last frame was ", seconds, " s ago, and the model's ", longest.key,
                      " allows a pause of ", longest.seconds);
}

std::string WhyPoseBreaks(const Affine3& then, const Affine3& now, std::optional<double> seconds) {
  const double metres = MetresBetween(then, now);
  const double most = seconds ? NoVehicle::kPoseErrorMetres + NoVehicle::kMetresPerSecond * *seconds
                              : NoVehicle::kMetresWithoutTimestamps;
  if (metres <= most) return "";
  return absl::StrCat("the vehicle is ", metres, " m from where it was; is this a new scene?");
}

absl::Status Pace::Check(int64_t last_ns, int64_t now_ns, LongestPause longest,
                         absl::FunctionRef<absl::Status(int64_t)> check_step) {
  // Counted from the last frame that succeeded, stamps in the wrong unit would soon look right.
  BEV_RETURN_IF_ERROR(check_step(std::exchange(refused_ns_, now_ns).value_or(last_ns)));
  refused_ns_.reset();

  // One long pause starts a new scene. If each frame comes after one, none ever has an earlier
  // frame.
  const auto is_long_after = [&](int64_t then_ns) {
    return now_ns > then_ns && SecondsBetween(then_ns, now_ns) > longest.seconds;
  };
  const std::optional<int64_t> late_before = std::exchange(late_ns_, std::nullopt);
  if (!is_long_after(last_ns)) return absl::OkStatus();
  late_ns_ = now_ns;
  if (!late_before || !is_long_after(*late_before)) return absl::OkStatus();
  return Invalid("timestamp_ns: frames are coming ", SecondsBetween(*late_before, now_ns),
                 " s apart, and the model's ", longest.key, " allows a pause of ", longest.seconds,
                 " s; give nanoseconds and send frames more often, or set key_frame on a data "
                 "set's key frames, or reset_history on frames that stand alone");
}

}  // namespace bevserve
