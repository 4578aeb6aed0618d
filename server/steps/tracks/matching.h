// CenterPoint's greedy tracker, with its counts of frames turned into times.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/detail/boxes/decoding.h"
#include "kernels/geometry/transform.h"

namespace bevserve {

struct TrackRules {
  // For each class, how far from its track a box may be, in metres. A class with 0 is not tracked.
  std::vector<double> gates;
  float min_score = 0;
  // At 2 Hz, a track then ends at its third miss.
  double max_age_seconds = 1.75;
};

// In the world's frame, at the time of the last frame.
struct Track {
  int64_t id = 0;
  int32_t label = 0;
  double x = 0;
  double y = 0;
  float vx = 0;
  float vy = 0;
  float unseen_seconds = 0;
};

// At most this many tracks go on without a box: those that were seen last.
inline constexpr int kMostUnseenTracks = 2048;

// Takes the tracks on by one frame, which is `seconds` after the last, and sets an id for each box.
// Each box in turn is moved back by its velocity, and takes the nearest free track of its class
// within its gate, or else starts a new one. A track with no box coasts at its own velocity.
// `tracks` stay in the order in which they were last seen.
void MatchTracks(const TrackRules& rules, std::span<const Box> boxes, const Affine3& grid_to_world,
                 double seconds, absl::FunctionRef<int64_t()> new_id, std::vector<Track>& tracks,
                 std::span<int64_t> ids);

}  // namespace bevserve
