#include "server/steps/history/history.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "kernels/status_macros.h"

namespace bevserve {
namespace {

// How densely frames are kept, where they are chosen by time.
struct Density {
  // A sequence reserves room for this rate as it begins. A faster one gets more while there is
  // room.
  static constexpr double kReservedHertz = 10;
  // With fewer, thinning could leave no frame near a wanted time.
  static constexpr double kLeastInASpacing = 4;
  // One frame is kept from each such part of a spacing, which bounds the memory at any rate.
  static constexpr double kMostInASpacing = 32;
};

int64_t CountedFrames(const HistorySettings& settings) {
  return int64_t{settings.places()} * settings.key_frame_step;
}

int64_t FramesToReserve(const HistorySettings& settings, const FrameFacts& frame) {
  if (!GoesByTime(settings, frame)) return CountedFrames(settings);
  const double in_a_spacing = std::clamp(settings.spacing_seconds * Density::kReservedHertz,
                                         Density::kLeastInASpacing, Density::kMostInASpacing);
  // The two more are the newest frame, and the first that is older than the last place.
  return std::lround(std::ceil(settings.places() * in_a_spacing)) + 2;
}

}  // namespace

void History::Reset(std::string reason) {
  kept_.clear();
  last_.reset();
  pace_ = {};
  untold_reset_ = std::move(reason);
}

absl::StatusOr<History::Choice> History::Choose(const FrameFacts& now, Budget& budget) {
  std::string why_reset = untold_reset_;
  if (last_) {
    why_reset = WhyReset(settings_, *last_, now);
    BEV_RETURN_IF_ERROR(
        pace_.Check(last_->timestamp_ns, now.timestamp_ns, LongestPauseOf(settings_, now),
                    [&](int64_t then_ns) { return CheckTimestamp(settings_, then_ns, now); }));
  }
  Choice choice{.starts_afresh = !last_ || !why_reset.empty()};
  choice.places.resize(settings_.places());
  if (!why_reset.empty())
    choice.warnings.push_back(
        {WarningKind::kHistoryReset, "the earlier frames were forgotten: " + why_reset});

  if (choice.starts_afresh) {
    budget_ = &budget;
    const int64_t bytes = FramesToReserve(settings_, now) * now.kept_bytes;
    if (TryReserve(bytes)) return choice;
    return NoRoomForState(bytes, "history", budget);
  }
  if (GoesByTime(settings_, now)) {
    ChooseByTime(now, choice);
  } else {
    ChooseByCount(now, choice);
  }
  // A model learnt its key frames' uneven intervals, but not those that a lost one leaves.
  if (!now.key_frame || !choice.warnings.empty())
    choice.velocity_scale = VelocityScale(now, choice);
  // A client that resent fewer than `rebuild_frames` has resent its whole scene.
  if (settings_.has_memory() && all_history_only_ && !now.history_only &&
      in_scene_ >= settings_.rebuild_frames) {
    choice.warnings.push_back({WarningKind::kHistoryGap,
                               absl::StrCat("the head's memory was rebuilt from ", in_scene_,
                                            " frames, and holds nothing from before them; the "
                                            "model's rebuild_frames sets how many are resent")});
  }
  return choice;
}

bool History::TryReserve(int64_t bytes) {
  if (bytes <= charge_.amount()) return true;
  std::optional<Budget::Charge> more = budget_->TryCharge(sender_, bytes - charge_.amount());
  if (!more) return false;
  charge_.Merge(*std::move(more));
  return true;
}

void History::ChooseByCount(const FrameFacts& now, Choice& choice) const {
  for (size_t place = 0; place < choice.places.size(); ++place) {
    if (const size_t back = (place + 1) * settings_.key_frame_step; back <= kept_.size())
      choice.places[place] = kept_[kept_.size() - back].frame;
  }
  const int64_t reaches_back_to = kept_.front().frame->facts.position;
  if (now.position - reaches_back_to > std::ssize(kept_)) {
    choice.warnings.push_back({WarningKind::kHistoryGap,
                               "the history skips earlier frames, which failed or were dropped"});
  }
}

void History::ChooseByTime(const FrameFacts& now, Choice& choice) const {
  // In whole nanoseconds, so that equal distances compare equal.
  const double spacing = std::round(settings_.spacing_seconds * 1e9);
  const auto age = [&](const Entry& entry) {
    return std::round(SecondsBetween(entry.timestamp_ns(), now.timestamp_ns) * 1e9);
  };
  int gaps = 0;
  for (int place = 0; place < settings_.places(); ++place) {
    const double wanted_age = (place + 1) * spacing;
    const auto distance = [&](const Entry& entry) { return std::abs(age(entry) - wanted_age); };
    const std::ranges::subrange old_enough(
        kept_.begin(), std::ranges::partition_point(kept_, [&](const Entry& entry) {
          return age(entry) >= wanted_age - spacing / 2;
        }));
    if (old_enough.empty()) break;
    const Entry& nearest =
        *std::ranges::min_element(old_enough, {}, distance);  // the oldest of equals
    choice.places[place] = nearest.frame;
    gaps += distance(nearest) > spacing / 2 ? 1 : 0;
  }
  if (gaps == 0) return;
  choice.warnings.push_back({WarningKind::kHistoryGap,
                             absl::StrCat("no frame was near in time for ", gaps, " of the ",
                                          settings_.places(), " places, so older ones were used")});
}

// A head sees how far things have moved, and divides by the intervals that it was trained with.
// Over several places, this fits one factor from those intervals to the real ones by least squares.
double History::VelocityScale(const FrameFacts& now, const Choice& choice) const {
  double trained = 0;
  double real = 0;
  for (int place = 0; place < settings_.places_for_speed() && choice.places[place]; ++place) {
    const double wanted = (place + 1) * settings_.spacing_seconds;
    trained += wanted * wanted;
    real += wanted * SecondsBetween(choice.places[place]->facts.timestamp_ns, now.timestamp_ns);
  }
  return real > 0 ? trained / real : 1;
}

int History::Add(std::shared_ptr<const KeptFrame> frame, const Choice& choice) {
  if (choice.starts_afresh) {
    kept_.clear();
    in_scene_ = 0;
    all_history_only_ = true;
  }
  untold_reset_.clear();
  const FrameFacts& facts = last_.emplace(frame->facts);
  ++in_scene_;
  all_history_only_ &= facts.history_only;

  const auto match = std::ranges::find(kept_, choice.places.front(), &Entry::frame);
  const int64_t depends_on = settings_.is_stereo && match != kept_.end() ? match->number : added_;
  kept_.push_back({std::move(frame), added_++, depends_on});
  if (GoesByTime(settings_, facts)) {
    ThinByTime();
  } else if (std::ssize(kept_) > CountedFrames(settings_)) {
    kept_.pop_front();
  }
  const int64_t for_kept = added_ - std::ranges::min(kept_, {}, &Entry::depends_on).depends_on;
  const int64_t for_memory = std::min<int64_t>(in_scene_, settings_.rebuild_frames);
  return static_cast<int>(std::max(for_kept, for_memory));
}

// Once the newest frame has been added, forgets those that later frames can do without.
void History::ThinByTime() {
  const int64_t now_ns = kept_.back().timestamp_ns();
  const int64_t bytes_each = kept_.back().frame->facts.kept_bytes;
  // The parts are fixed on the clock, so a replica that rebuilds the history keeps the same frames.
  const int64_t part_ns = std::llround(settings_.spacing_seconds * 1e9 / Density::kMostInASpacing);
  if (kept_.size() > 1 && kept_[kept_.size() - 2].timestamp_ns() / part_ns == now_ns / part_ns)
    kept_.pop_back();
  const double reach = settings_.places() * settings_.spacing_seconds;
  while (kept_.size() > 1 && SecondsBetween(kept_[1].timestamp_ns(), now_ns) >= reach)
    kept_.pop_front();
  if (TryReserve(std::ssize(kept_) * bytes_each)) return;

  // The budget is full, so the frame whose neighbours are closest together goes.
  const auto hole = [&](size_t i) {
    return SecondsBetween(kept_[i - 1].timestamp_ns(), kept_[i + 1].timestamp_ns());
  };
  const size_t spare = std::ranges::min(std::views::iota(size_t{1}, kept_.size() - 1), {}, hole);
  kept_.erase(kept_.begin() + static_cast<ptrdiff_t>(spare));
}

}  // namespace bevserve
