#include "server/steps/tracks/tracker.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "steps/tracks/state.pb.h"

namespace bevserve {
namespace {

// Far more than a sequence can use, and far from overflowing.
constexpr int64_t kMostIds = int64_t{1} << 62;

std::optional<std::vector<Track>> TracksOf(const tracks::State& state, int most) {
  const int count = state.id_size();
  const auto sizes = {state.label_size(), state.x_size(),  state.y_size(),
                      state.vx_size(),    state.vy_size(), state.unseen_seconds_size()};
  if (count > most || std::ranges::count(sizes, count) != std::ssize(sizes)) return std::nullopt;
  std::vector<Track> all;
  for (int i = 0; i < count; ++i) {
    const Track& track = all.emplace_back(state.id(i), state.label(i), state.x(i), state.y(i),
                                          state.vx(i), state.vy(i), state.unseen_seconds(i));
    if (track.id < 0 || track.id >= state.next_id() ||
        !std::isfinite(track.x + track.y + track.vx + track.vy + track.unseen_seconds))
      return std::nullopt;
  }
  return all;
}

}  // namespace

void Tracker::Reset(std::string reason) {
  tracks_.clear();
  last_.reset();
  pace_ = {};
  untold_reset_ = std::move(reason);
  saved_was_bad_ = false;
}

bool Tracker::Restore(std::string_view saved) {
  Reset("");
  tracks::State state;
  saved_was_bad_ = !state.ParseFromString(saved) || state.ego_position_size() != 3 ||
                   state.next_id() < 0 || state.next_id() > kMostIds;
  if (saved_was_bad_) return true;
  // The old model's last frames may still be taking ids after a reload.
  for (int64_t next = *ids_;
       next < state.next_id() && !ids_->compare_exchange_weak(next, state.next_id());) {
  }
  if (state.model_hash() != model_hash_) {
    untold_reset_ = "tracker_state is another model's";
    return true;
  }
  std::optional<std::vector<Track>> restored = TracksOf(state, most_tracks_);
  saved_was_bad_ = !restored;
  tracks_ = std::move(restored).value_or(std::vector<Track>());
  last_ = {state.timestamp_ns()};
  for (int axis = 0; axis < 3; ++axis) last_->ego_to_world.m[axis][3] = state.ego_position(axis);
  return true;
}

absl::Status Tracker::Admit(const TurnContext& turn) {
  if (saved_was_bad_) {
    return Invalid(
        "tracker_state: the last one sent is not a result's; send one unchanged, or set "
        "reset_history");
  }
  const int64_t now_ns = turn.frame.timestamp_ns;
  if (last_) {
    BEV_RETURN_IF_ERROR(
        pace_.Check(last_->timestamp_ns, now_ns, longest_pause(),
                    [&](int64_t then_ns) { return CheckTimeStep(then_ns, now_ns); }));
  }
  const int64_t bytes = most_tracks_ * int64_t{sizeof(Track)};
  if (!charge_) charge_ = turn.budget.TryCharge(turn.sender, bytes);
  return charge_ ? absl::OkStatus() : NoRoomForState(bytes, "tracks", turn.budget);
}

void Tracker::Update(const Frame& frame, std::span<const Box> boxes, std::span<int64_t> ids,
                     FrameResult& result) {
  std::string why_reset = std::exchange(untold_reset_, "");
  double seconds = 0;
  if (last_) {
    seconds = SecondsBetween(last_->timestamp_ns, frame.timestamp_ns);
    why_reset = WhyTimeBreaks(last_->timestamp_ns, frame.timestamp_ns, longest_pause());
    if (why_reset.empty())
      why_reset = WhyPoseBreaks(last_->ego_to_world, frame.ego_to_world, seconds);
  }
  if (!why_reset.empty()) {
    tracks_.clear();
    seconds = 0;
    result.warnings.push_back(
        {WarningKind::kHistoryReset, "the tracks were forgotten: " + why_reset});
  }
  MatchTracks(
      rules_, boxes, frame.grid_to_world.value_or(Affine3()), seconds, [this] { return (*ids_)++; },
      tracks_, ids);
  last_ = {frame.timestamp_ns, frame.ego_to_world};
  result.saved_state = Save(frame);
}

std::string Tracker::Save(const Frame& frame) const {
  tracks::State state;
  state.set_model_hash(model_hash_);
  state.set_next_id(*ids_);
  state.set_timestamp_ns(frame.timestamp_ns);
  for (const auto& row : frame.ego_to_world.m) state.add_ego_position(row[3]);
  const auto fill = [&](auto* column, auto member) {
    column->Resize(static_cast<int>(tracks_.size()), 0);
    std::ranges::transform(tracks_, column->begin(), member);
  };
  fill(state.mutable_id(), &Track::id);
  fill(state.mutable_label(), &Track::label);
  fill(state.mutable_x(), &Track::x);
  fill(state.mutable_y(), &Track::y);
  fill(state.mutable_vx(), &Track::vx);
  fill(state.mutable_vy(), &Track::vy);
  fill(state.mutable_unseen_seconds(), &Track::unseen_seconds);
  return state.SerializeAsString();
}

}  // namespace bevserve
