#include "server/steps/tracks/matching.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <utility>

namespace bevserve {
namespace {

// The gates are for this step. Shorter ones keep them, since a position's error does not shrink
// with the step. Longer ones widen them, as a velocity's error grows.
constexpr double kGateSeconds = 0.5;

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

// Finds tracks through a spatial hash, by their class and their band of x.
class FreeTracks {
 public:
  explicit FreeTracks(std::span<Track> tracks) : tracks_(tracks), next_(tracks.size()) {
    first_.fill(-1);
    for (int i = 0; const Track& track : tracks) {
      next_[i] = std::exchange(first_[BucketOf(track.label, BandOf(track.x))], i);
      ++i;
    }
  }

  // Returns its id, and leaves -1 in its place. That is also the result if there is none.
  int64_t TakeNearest(int32_t label, Vec2 place, double gate) {
    Track* nearest = nullptr;
    double least = gate * gate;
    const int64_t low = BandOf(place.x - gate);
    for (int64_t band = std::min(BandOf(place.x + gate), low + kBands - 1); band >= low; --band) {
      for (int i = first_[BucketOf(label, band)]; i >= 0; i = next_[i]) {
        Track& track = tracks_[i];
        const double squared =
            (track.x - place.x) * (track.x - place.x) + (track.y - place.y) * (track.y - place.y);
        if (squared > least || track.id < 0 || track.label != label) continue;
        least = squared;
        nearest = &track;
      }
    }
    return nearest == nullptr ? -1 : std::exchange(nearest->id, -1);
  }

 private:
  static constexpr double kBandMetres = 2;
  static constexpr int64_t kBands = 64;  // after which they wrap round
  static constexpr int64_t kClasses = 16;

  static int64_t BandOf(double x) {
    return static_cast<int64_t>(std::clamp(x / kBandMetres, -1e15, 1e15));
  }
  static size_t BucketOf(int32_t label, int64_t band) {
    return (label & (kClasses - 1)) * kBands + (band & (kBands - 1));
  }

  std::span<Track> tracks_;
  std::array<int, kClasses * kBands> first_{};
  std::vector<int> next_;
};

}  // namespace

void MatchTracks(const TrackRules& rules, std::span<const Box> boxes, const Affine3& grid_to_world,
                 double seconds, absl::FunctionRef<int64_t()> new_id, std::vector<Track>& tracks,
                 std::span<int64_t> ids) {
  for (Track& track : tracks) track.unseen_seconds += static_cast<float>(seconds);
  std::erase_if(tracks, [&](const Track& track) {
    return track.unseen_seconds > static_cast<float>(rules.max_age_seconds);
  });
  FreeTracks free_tracks(tracks);

  std::vector<Track> seen;
  seen.reserve(boxes.size());
  for (size_t i = 0; i < boxes.size(); ++i) {
    std::optional<Track> track = TrackOf(boxes[i], rules, grid_to_world);
    ids[i] = -1;
    if (!track) continue;
    const Vec2 then{track->x - track->vx * seconds, track->y - track->vy * seconds};
    const double gate = rules.gates[track->label] * std::max(seconds / kGateSeconds, 1.0);
    const int64_t id = free_tracks.TakeNearest(track->label, then, gate);
    ids[i] = track->id = id < 0 ? new_id() : id;
    seen.push_back(*track);
  }

  std::erase_if(tracks, [](const Track& track) { return track.id < 0; });
  if (std::ssize(tracks) > kMostUnseenTracks) {
    tracks.erase(tracks.begin(), tracks.end() - kMostUnseenTracks);
  }
  for (Track& track : tracks) {
    track.x += track.vx * seconds;
    track.y += track.vy * seconds;
  }
  tracks.insert(tracks.end(), seen.begin(), seen.end());
}

}  // namespace bevserve
