#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/geometry/projection.h"
#include "server/core/budget.h"
#include "server/core/warning.h"
#include "server/device/backend.h"
#include "server/program/sequence_state.h"
#include "server/steps/history/frame_facts.h"

namespace bevserve {

// What a frame leaves on the device for later ones.
struct KeptFrame {
  FrameFacts facts;
  Projection projection;
  DeviceBlock block;
};

// One sequence's earlier frames, and the rules for choosing among them: see docs/history.md. A
// frame changes it only by succeeding. Not thread-safe.
class History final : public SequenceState {
 public:
  struct Choice {
    std::vector<std::shared_ptr<const KeptFrame>> places;  // newest first, and null where missing
    std::vector<Warning> warnings;
    bool starts_afresh = false;
    double velocity_scale = 1;
  };

  History(const HistorySettings& settings, Sender sender)
      : settings_(settings), sender_(std::move(sender)) {}

  void Reset(std::string reason) override;

  // Fails if the frame's timestamp cannot be right. The first frame charges `budget`, which must
  // outlive the history, for all that the sequence needs. So only a newcomer finds it full.
  absl::StatusOr<Choice> Choose(const FrameFacts& now, Budget& budget);

  // Adds the frame that `choice` was for. Returns how many of the frames that were added, counting
  // back from this one, later frames can depend on.
  int Add(std::shared_ptr<const KeptFrame> frame, const Choice& choice);

 private:
  struct Entry {
    std::shared_ptr<const KeptFrame> frame;
    int64_t number = 0;  // counts the frames that were added
    // The number of the frame that it was matched with for stereo, or else its own.
    int64_t depends_on = 0;

    int64_t timestamp_ns() const { return frame->facts.timestamp_ns; }
  };

  bool TryReserve(int64_t bytes);
  void ChooseByCount(const FrameFacts& now, Choice& choice) const;
  void ChooseByTime(const FrameFacts& now, Choice& choice) const;
  double VelocityScale(const FrameFacts& now, const Choice& choice) const;
  void ThinByTime();

  const HistorySettings settings_;
  const Sender sender_;
  Budget* budget_ = nullptr;  // set by Choose()
  Budget::Charge charge_;
  std::deque<Entry> kept_;  // oldest first
  int64_t added_ = 0;
  int64_t in_scene_ = 0;            // of those, since it last started afresh
  bool all_history_only_ = true;    // of those in the scene
  std::optional<FrameFacts> last_;  // to be added, since the last reset
  Pace pace_;
  std::string untold_reset_;  // its reason, until a frame has been added with that warning
};

}  // namespace bevserve
