#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "server/core/stages.h"
#include "server/device/backend.h"

namespace bevserve {

// The moments of every frame that are timed or waited for, beside the start of each stage.
enum class Moment : uint8_t { kUploaded, kSegmentEnded, kNetworkOutputsReady, kDownloaded, kCount };

// A moment of one step's own, from ProgramBuilder::ReserveEvent().
struct StepEvent {
  size_t index = 0;
};

// How a device reports on one frame: its events, and the memory of Buffer::Space::kFlags. These are
// slow to make, so one set serves frame after frame.
class FrameEvents {
 public:
  // Makes sure of this many steps' events, and this many bytes of flags, which it clears.
  absl::Status Prepare(Backend& backend, size_t step_events, int64_t flag_bytes);

  Event& StartOf(Stage stage) const { return *events_[static_cast<size_t>(stage)]; }
  Event& operator[](Moment moment) const { return *events_[kStages + static_cast<size_t>(moment)]; }
  Event& operator[](StepEvent event) const { return *events_[kOfEveryFrame + event.index]; }
  std::byte* flags() const { return flags_.get(); }

 private:
  static constexpr size_t kStages = kStageNames.size();
  static constexpr size_t kOfEveryFrame = kStages + static_cast<size_t>(Moment::kCount);

  std::vector<std::unique_ptr<Event>> events_;
  HostBuffer flags_{nullptr, nullptr};
  int64_t flag_capacity_ = 0;
};

}  // namespace bevserve
