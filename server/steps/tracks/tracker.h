#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "server/program/program.h"
#include "server/steps/continuity.h"
#include "server/steps/tracks/matching.h"

namespace bevserve {

// One sequence's tracks, and when they start afresh: see docs/boxes.md.
class Tracker final : public SequenceState {
 public:
  // `rules` belong to the model, which the sequence keeps alive.
  Tracker(const TrackRules& rules, int most_boxes, std::string model_hash, IdCounter ids)
      : rules_(rules),
        most_tracks_(most_boxes + kMostUnseenTracks),
        model_hash_(std::move(model_hash)),
        ids_(std::move(ids)) {}

  void Reset(std::string reason) override;
  bool Restore(std::string_view saved) override;

  // At a frame's turn. Fails if its timestamp cannot be right, or there is no room for the tracks.
  absl::Status Admit(const TurnContext& turn);
  // Once that frame has succeeded. Sets `ids`, and adds any warning and the state to the result.
  void Update(const Frame& frame, std::span<const Box> boxes, std::span<int64_t> ids,
              FrameResult& result);

 private:
  struct LastFrame {
    int64_t timestamp_ns = 0;
    Affine3 ego_to_world;
  };

  LongestPause longest_pause() const { return {rules_.max_age_seconds, "max_age_seconds"}; }
  std::string Save(const Frame& frame) const;

  const TrackRules& rules_;
  const int most_tracks_;
  const std::string model_hash_;
  const IdCounter ids_;
  std::optional<Budget::Charge> charge_;
  std::vector<Track> tracks_;
  std::optional<LastFrame> last_;
  Pace pace_;
  std::string untold_reset_;    // its reason, until a frame has succeeded with that warning
  bool saved_was_bad_ = false;  // frames fail until a reset, or a good one
};

}  // namespace bevserve
