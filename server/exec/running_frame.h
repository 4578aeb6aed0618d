#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "server/admission/job.h"
#include "server/exec/lane.h"
#include "server/runtime/batcher.h"

namespace bevserve {

// All that a frame owns between the queue and its answer. It passes from thread to thread, and is a
// batcher's call while it waits for a network.
struct RunningFrame final : Batcher::Call {
  RunningFrame(AdmittedJob job, Slot& first_slot) : admitted(std::move(job)), slot(first_slot) {}

  const Frame& frame() const { return admitted.job.frame; }
  const Segment& segment() const { return program.segments[segment_index]; }
  Event& event(Moment moment) const { return (*events)[moment]; }
  FrameContext context() const { return {frame(), memory, *events}; }

  AdmittedJob admitted;
  Slot& slot;  // which may have another frame by now
  size_t segment_index = 0;
  std::vector<Stage> stages;  // that it has entered on the device, in order
  absl::Status status;

  std::unique_ptr<FrameEvents> events;
  UsedStreams streams;

  FrameMemory memory;
  DeviceBlock device_block;
  HostBuffer staging{nullptr, nullptr};
  int64_t staging_bytes = 0;
  Loaded loaded;
  Program program;  // last, since its steps' data may refer to all of the above

  // In seconds since the frame was received. The device starts loading on an idle stream, so that
  // also ties its clock to the host's.
  double left_queue = 0;
  double loading_began = 0;
  int encoder_batch_frames = 0;
};

}  // namespace bevserve
