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
  bool is_stereo = false;        // the encoder has an input from the first earlier frame
  bool head_looks_back = false;  // likewise
  bool head_takes_time = false;  // one of those inputs is the time step
  int rebuild_frames = 0;        // 0 unless one of them is the head's own output

  bool has_memory() const { return rebuild_frames > 0; }
  // How many earlier frames a head judges speed from, by the intervals that it was trained with.
  int places_for_speed() const {
    return head_takes_time ? 0 : std::max(frames, has_memory() ? 1 : 0);
  }
  // How many earlier frames a frame looks for.
  int places() const { return std::max(frames, is_stereo || head_looks_back ? 1 : 0); }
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
