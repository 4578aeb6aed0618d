#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

namespace bevserve {

// How an earlier frame is brought into the current one's grid.
enum class Alignment : uint8_t { kPool, kWarp };

// A model's `history`. docs/history.md says what each means.
struct HistorySettings {
  int frames = 0;
  double spacing_seconds = 0;      // 0 for consecutive frames
  int key_frame_step = 1;          // how many key frames that spacing was in training
  bool spacing_is_stated = false;  // if only as null
  Alignment align = Alignment::kPool;
  bool newest_first = true;
  bool missing_is_current = true;  // or else zeros
  double max_gap_seconds = 1.25;
  bool is_stereo = false;  // the encoder has an input from the first earlier frame

  // How many earlier frames a frame looks for.
  int places() const { return std::max(frames, is_stereo ? 1 : 0); }
};

// Which earlier frames a result was made with.
struct HistoryReport {
  struct Frame {
    int64_t position = 0;  // in its sequence
    int64_t timestamp_ns = 0;
  };

  std::vector<std::optional<Frame>> places;  // newest first, and empty where one was missing
  int frames_to_rebuild = 0;
  double velocity_scale = 1;
};

}  // namespace bevserve
