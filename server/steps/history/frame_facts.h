// Whether one frame can follow another in a temporal model's history.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "kernels/geometry/rig.h"
#include "server/core/history.h"
#include "server/steps/continuity.h"

namespace bevserve {

// What a history knows of a frame without looking at its data.
struct FrameFacts {
  int64_t position = 0;  // in its sequence
  int64_t timestamp_ns = 0;
  bool key_frame = false;
  Affine3 ego_to_world;
  Rig rig;
  bool may_lack_cameras = false;
  std::string kept_format;
  int64_t kept_bytes = 1;  // on the device and on the host
  bool history_only = false;
};

// Whether the frame's earlier frames are chosen by their timestamps, rather than counted back.
inline bool GoesByTime(const HistorySettings& settings, const FrameFacts& frame) {
  return settings.spacing_seconds > 0 && !frame.key_frame;
}

LongestPause LongestPauseOf(const HistorySettings& settings, const FrameFacts& frame);

// Refuses a timestamp that is missing, repeated or in the wrong unit.
absl::Status CheckTimestamp(const HistorySettings& settings, int64_t then_ns,
                            const FrameFacts& now);

// Empty if `then` can be part of `now`'s history.
std::string WhyReset(const HistorySettings& settings, const FrameFacts& then,
                     const FrameFacts& now);

}  // namespace bevserve
