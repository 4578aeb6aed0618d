// Whether one frame can follow another, for the steps that keep state.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/geometry/transform.h"

namespace bevserve {

// `then_ns` must not be after `now_ns`.
double SecondsBetween(int64_t then_ns, int64_t now_ns);
double MetresBetween(const Affine3& a, const Affine3& b);

// Refuses a timestamp that is missing, repeated or in the wrong unit. One that goes back passes,
// since it starts a new scene.
absl::Status CheckTimeStep(int64_t then_ns, int64_t now_ns);

// How long some state lasts without a frame, and the key of models.yaml that decides it.
struct LongestPause {
  double seconds = 0;
  std::string_view key;
};

// Each of these is empty if one frame can follow the other in a scene. `seconds` is unset for
// frames with no timestamps.
std::string WhyTimeBreaks(int64_t then_ns, int64_t now_ns, LongestPause longest);
std::string WhyPoseBreaks(const Affine3& then, const Affine3& now, std::optional<double> seconds);

// Checks the timestamps of a sequence's frames, those that fail included.
class Pace {
 public:
  // `last_ns` is of the last frame that succeeded. `check_step` takes the timestamp to count from.
  absl::Status Check(int64_t last_ns, int64_t now_ns, LongestPause longest,
                     absl::FunctionRef<absl::Status(int64_t then_ns)> check_step);

 private:
  // The latest frame's timestamp, if it was refused, or came too long after the one before.
  std::optional<int64_t> refused_ns_;
  std::optional<int64_t> late_ns_;
};

}  // namespace bevserve
