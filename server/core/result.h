// What a frame that succeeded gives back, in no protocol's terms.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/cord.h"
#include "server/core/frame.h"
#include "server/core/history.h"
#include "server/core/stages.h"

namespace bevserve {

struct CameraResult {
  std::string name;
  int64_t points = 0;  // in the grid
  Affine2 image_to_input;
};

struct OutputTensor {
  Output output;
  // Borrows from the output pool until its last copy is gone. Empty in a shared reply.
  absl::Cord data;
  std::optional<Packed> packed;

  int64_t bytes() const { return packed ? packed->bytes : output.bytes(); }
};

// Seconds on the device's clock since the executor started.
struct Span {
  double start = 0;
  double end = 0;
};

struct DeviceTimeline {
  Span upload;
  Span compute;
  Span download;
};

struct FrameResult {
  std::vector<OutputTensor> outputs;
  int channels = 0;
  bool is_colour = false;
  std::vector<CameraResult> cameras;
  std::vector<Warning> warnings;
  bool plan_cached = false;
  StageTimes times;
  StageTimes starts;  // of those stages, in seconds since the frame was received
  DeviceTimeline timeline;
  int encoder_batch_frames = 0;
  int jpegs_on_device = 0;
  int jpegs_on_host = 0;
  std::optional<HistoryReport> history;
  std::optional<Affine3> grid_to_world;
  std::string saved_state;  // see SequenceState::Restore()

  // It must have one of this name.
  OutputTensor& output(std::string_view name) {
    return *std::ranges::find_if(
        outputs, [&](const OutputTensor& tensor) { return tensor.output.spec.name == name; });
  }
};

}  // namespace bevserve
