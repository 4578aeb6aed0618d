#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/geometry/rig.h"
#include "server/core/history.h"
#include "server/core/warning.h"
#include "server/device/backend.h"
#include "server/exec/budget.h"

namespace bevserve {

// What a history knows of a frame without looking at its data.
struct FrameFacts {
  int64_t position = 0;  // in its sequence
  int64_t timestamp_ns = 0;
  Affine3 ego_to_world;
  Rig rig;
  std::string kept_format;
};

// What a frame leaves on the device for later ones. Frames that read it share it until they end.
struct KeptFrame {
  FrameFacts facts;
  Projection projection;
  Budget::Charge charge;
  DeviceBlock block;
  std::unique_ptr<Event> written;
};

// One sequence's earlier frames, and the rules for choosing among them: see docs/history.md. Not
// thread-safe.
class History {
 public:
  static constexpr size_t kMostKept = 256;

  struct Choice {
    std::vector<std::shared_ptr<const KeptFrame>> places;  // newest first, and null where missing
    std::vector<Warning> warnings;
  };

  explicit History(const HistorySettings& settings) : settings_(settings) {}

  // The next frame starts afresh, and warns of it if there is a reason.
  void Reset(std::string reason = "");

  // First forgets whatever neither this frame nor a later one may use.
  Choice Choose(const FrameFacts& now);

  // Adds the frame that `choice` was for. Returns how many of the frames that were added, counting
  // back from this one, later frames can depend on.
  int Add(std::shared_ptr<const KeptFrame> frame, const Choice& choice);

 private:
  struct Entry {
    std::shared_ptr<const KeptFrame> frame;
    int64_t number = 0;  // counts the frames that were added
    // The number of the frame that it was matched with for stereo, or else its own.
    int64_t depends_on = 0;
  };

  void ChooseConsecutive(const FrameFacts& now, Choice& choice) const;
  void ChooseSpaced(const FrameFacts& now, Choice& choice);

  const HistorySettings settings_;
  std::deque<Entry> kept_;  // oldest first
  int64_t added_ = 0;
  // These two are since the last reset. The timestamp counts once there is a last frame.
  int64_t first_timestamp_ns_ = 0;
  std::optional<FrameFacts> last_;
  std::string untold_reset_;  // why it reset itself, until a frame has been added with that warning
};

}  // namespace bevserve
