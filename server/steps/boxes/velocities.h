// A temporal head's velocities assume the intervals that it was trained with.
#pragma once

#include <optional>

#include "server/steps/history/frame_history.h"

namespace bevserve {

// For a model whose boxes have velocities.
inline absl::Status CheckSpacingIsStated(const std::optional<HistorySettings>& history) {
  if (!history || history->places_for_speed() == 0 || history->spacing_is_stated)
    return absl::OkStatus();
  return Invalid(
      "their velocities would follow the rig's frame rate; give the model's history the "
      "spacing_seconds that it was trained with, or null to take frames as they come");
}

// From the frame's turn on. `history` is null if it has none.
inline float VelocityScaleOf(const FrameHistory* history) {
  return history == nullptr ? 1 : static_cast<float>(history->velocity_scale());
}

}  // namespace bevserve
