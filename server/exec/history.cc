#include "server/exec/history.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "absl/strings/str_cat.h"

namespace bevserve {
namespace {

// What no vehicle does between two frames of one scene.
struct Implausible {
  static constexpr double kPoseErrorMetres = 1;
  static constexpr double kMetresPerSecond = 100;
  static constexpr double kMetresWithoutTimestamps = 50;
  // A camera's pose has the ego motion during its exposure lag folded in, so it moves a little.
  static constexpr double kCameraMetres = 1;
  static constexpr double kCameraDegrees = 10;
};

constexpr double kNanosecondsPerSecond = 1e9;

// `then` must not be after `now`. Their difference may not fit an int64_t.
double NanosecondsBetween(int64_t then, int64_t now) {
  return static_cast<double>(static_cast<uint64_t>(now) - static_cast<uint64_t>(then));
}

double MetresBetween(const Affine3& a, const Affine3& b) {
  return std::hypot(a.m[0][3] - b.m[0][3], a.m[1][3] - b.m[1][3], a.m[2][3] - b.m[2][3]);
}

double DegreesBetween(const Affine3& a, const Affine3& b) {
  const auto turn = (Inverse(a).value_or(Affine3()) * b).m;
  const double cosine = std::clamp((turn[0][0] + turn[1][1] + turn[2][2] - 1) / 2, -1.0, 1.0);
  return std::acos(cosine) * 180 / std::numbers::pi;
}

// Each of these two is empty if `then` can be part of `now`'s history.
std::string WhyAnotherRig(const Rig& then, const Rig& now) {
  if (!std::ranges::equal(then.cameras, now.cameras, {}, &Camera::name, &Camera::name))
    return "the rig has other cameras, or has them in another order";
  for (size_t i = 0; i < now.cameras.size(); ++i) {
    const Camera& was = then.cameras[i];
    const Camera& is = now.cameras[i];
    if (was.size.width != is.size.width || was.size.height != is.size.height)
      return CameraLabel(i, is.name) + " has another image size";
    if (MetresBetween(was.camera_to_ego, is.camera_to_ego) > Implausible::kCameraMetres ||
        DegreesBetween(was.camera_to_ego, is.camera_to_ego) > Implausible::kCameraDegrees)
      return CameraLabel(i, is.name) + " has moved on the vehicle";
  }
  return "";
}

std::string WhyReset(const HistorySettings& settings, const FrameFacts& then,
                     const FrameFacts& now) {
  const bool is_spaced = settings.spacing_seconds > 0;
  double most_metres = Implausible::kMetresWithoutTimestamps;
  if (is_spaced || then.timestamp_ns != 0 || now.timestamp_ns != 0) {
    if (now.timestamp_ns <= then.timestamp_ns)
      return absl::StrCat("timestamp_ns is ", now.timestamp_ns,
                          ", which is not after the last frame's, ", then.timestamp_ns);
    const double seconds =
        NanosecondsBetween(then.timestamp_ns, now.timestamp_ns) / kNanosecondsPerSecond;
    if (!is_spaced && seconds > settings.max_gap_seconds)
      return absl::StrCat("the last frame was ", seconds, " s ago, and max_gap_seconds is ",
                          settings.max_gap_seconds);
    most_metres = Implausible::kPoseErrorMetres + Implausible::kMetresPerSecond * seconds;
  }
  if (const double metres = MetresBetween(then.ego_to_world, now.ego_to_world);
      metres > most_metres)
    return absl::StrCat("the vehicle is ", metres, " m from where it was; is this a new scene?");
  if (std::string why = WhyAnotherRig(then.rig, now.rig); !why.empty()) return why;
  return then.kept_format == now.kept_format
             ? ""
             : "the inputs are of another kind, or have other channels or dtypes";
}

}  // namespace

void History::Reset(std::string reason) {
  kept_.clear();
  last_.reset();
  untold_reset_ = std::move(reason);
}

History::Choice History::Choose(const FrameFacts& now) {
  if (std::string why = last_ ? WhyReset(settings_, *last_, now) : ""; !why.empty())
    Reset(std::move(why));
  Choice choice;
  choice.places.resize(settings_.places());
  if (!untold_reset_.empty())
    choice.warnings.push_back(
        {WarningKind::kHistoryReset, "the earlier frames were forgotten: " + untold_reset_});
  if (settings_.spacing_seconds > 0) {
    ChooseSpaced(now, choice);
  } else {
    ChooseConsecutive(now, choice);
  }
  return choice;
}

void History::ChooseConsecutive(const FrameFacts& now, Choice& choice) const {
  std::ranges::transform(kept_.rbegin(), kept_.rend(), choice.places.begin(), &Entry::frame);
  if (kept_.empty()) return;
  const int64_t reaches_back_to = kept_.front().frame->facts.position;
  if (const int64_t skipped = now.position - reaches_back_to - std::ssize(kept_); skipped > 0) {
    choice.warnings.push_back(
        {WarningKind::kHistoryGap,
         absl::StrCat("the history skips ", skipped,
                      " of the earlier frames, which failed or were dropped")});
  }
}

void History::ChooseSpaced(const FrameFacts& now, Choice& choice) {
  const double spacing = std::round(settings_.spacing_seconds * kNanosecondsPerSecond);
  const auto age = [&](const Entry& entry) {
    return NanosecondsBetween(entry.frame->facts.timestamp_ns, now.timestamp_ns);
  };
  while (!kept_.empty() && age(kept_.front()) > (settings_.places() + 0.5) * spacing)
    kept_.pop_front();

  int gaps = 0;
  for (int place = 0; place < settings_.places(); ++place) {
    const double wanted_age = (place + 1) * spacing;
    const auto distance = [&](const Entry& entry) { return std::abs(age(entry) - wanted_age); };
    const auto nearest = std::ranges::min_element(kept_, {}, distance);  // the oldest of equals
    if (nearest != kept_.end() && distance(*nearest) <= spacing / 2) {
      choice.places[place] = nearest->frame;
    } else if (last_ && NanosecondsBetween(first_timestamp_ns_, now.timestamp_ns) > wanted_age) {
      ++gaps;
    }
  }
  if (gaps == 0) return;
  choice.warnings.push_back({WarningKind::kHistoryGap,
                             absl::StrCat("no frame was near enough in time for ", gaps, " of the ",
                                          settings_.places(), " places in the history")});
}

int History::Add(std::shared_ptr<const KeptFrame> frame, const Choice& choice) {
  if (!last_) first_timestamp_ns_ = frame->facts.timestamp_ns;
  last_ = frame->facts;
  untold_reset_.clear();

  const auto match = std::ranges::find(kept_, choice.places.front(), &Entry::frame);
  const int64_t depends_on = settings_.is_stereo && match != kept_.end() ? match->number : added_;
  kept_.push_back({std::move(frame), added_++, depends_on});
  if (kept_.size() > (settings_.spacing_seconds > 0 ? kMostKept : choice.places.size()))
    kept_.pop_front();
  return static_cast<int>(added_ - std::ranges::min(kept_, {}, &Entry::depends_on).depends_on);
}

}  // namespace bevserve
