#include "server/steps/tracks/matching.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

namespace bevserve {
namespace {

// The gates are for this step. Shorter ones keep them, since a position's error does not shrink
// with the step. Longer ones widen them, as a velocity's error grows.
constexpr double kGateSeconds = 0.5;

std::pair<int32_t, double> PlaceOf(const Track& track) { return {track.label, track.x}; }

// The boxes are in the client's reach if it shares the reply's memory, so nothing is taken on
// trust.
std::optional<Track> TrackOf(const Box& box, const TrackRules& rules,
                             const Affine3& grid_to_world) {
  if (!(box.score >= rules.min_score && box.label >= 0 &&
        box.label < static_cast<float>(rules.gates.size())))
    return std::nullopt;
  const Vec3 centre = Apply(grid_to_world, {box.x, box.y, box.z});
  const Vec3 velocity = ApplyLinear(grid_to_world, {box.vx, box.vy, 0});
  const Track track{.label = static_cast<int32_t>(box.label),
                    .x = centre.x,
                    .y = centre.y,
                    .vx = static_cast<float>(velocity.x),
                    .vy = static_cast<float>(velocity.y)};
  if (rules.gates[track.label] == 0 || !std::isfinite(track.x + track.y + track.vx + track.vy))
    return std::nullopt;
  return track;
}

// `tracks` are sorted by PlaceOf(), and those that are taken have an id of -1.
Track* NearestFree(std::span<Track> tracks, int32_t label, Vec2 place, double gate) {
  Track* nearest = nullptr;
  double least = gate * gate;
  for (auto track = std::ranges::lower_bound(tracks, std::pair(label, place.x - gate), {}, PlaceOf);
       track != tracks.end() && track->label == label && track->x <= place.x + gate; ++track) {
    const double dx = track->x - place.x;
    const double dy = track->y - place.y;
    if (const double squared = dx * dx + dy * dy; track->id >= 0 && squared <= least) {
      least = squared;
      nearest = &*track;
    }
  }
  return nearest;
}

}  // namespace

void MatchTracks(const TrackRules& rules, std::span<const Box> boxes, const Affine3& grid_to_world,
                 double seconds, absl::FunctionRef<int64_t()> new_id, std::vector<Track>& tracks,
                 std::span<int64_t> ids) {
  for (Track& track : tracks) track.unseen_seconds += static_cast<float>(seconds);
  std::erase_if(tracks, [&](const Track& track) {
    return track.unseen_seconds > static_cast<float>(rules.max_age_seconds);
  });
  std::ranges::sort(tracks, {}, PlaceOf);

  std::vector<Track> seen;
  seen.reserve(boxes.size());
  for (size_t i = 0; i < boxes.size(); ++i) {
    std::optional<Track> track = TrackOf(boxes[i], rules, grid_to_world);
    ids[i] = -1;
    if (!track) continue;
    const Vec2 then{track->x - track->vx * seconds, track->y - track->vy * seconds};
    const double gate = rules.gates[track->label] * std::max(seconds / kGateSeconds, 1.0);
    Track* match = NearestFree(tracks, track->label, then, gate);
    ids[i] = track->id = match == nullptr ? new_id() : std::exchange(match->id, -1);
    seen.push_back(*track);
  }

  std::erase_if(tracks, [](const Track& track) { return track.id < 0; });
  if (std::ssize(tracks) > kMostUnseenTracks) {
    std::ranges::stable_sort(tracks, {}, &Track::unseen_seconds);
    tracks.resize(kMostUnseenTracks);
  }
  for (Track& track : tracks) {
    track.x += track.vx * seconds;
    track.y += track.vy * seconds;
  }
  tracks.insert(tracks.end(), seen.begin(), seen.end());
}

}  // namespace bevserve
