#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "server/exec/job.h"
#include "server/exec/lane.h"
#include "server/runtime/batcher.h"

namespace bevserve {

// What a frame holds from its turn on.
struct FrameHistory {
  History::Choice choice;
  std::vector<EarlierFrame> earlier;  // for each of the choice's places
  std::vector<std::shared_ptr<Planner>> planners;
  std::shared_ptr<KeptFrame> kept;
};

// All that a frame owns between the queue and its answer. It passes from thread to thread, and is a
// batcher's call while it waits for a network.
struct RunningFrame final : Batcher::Call {
  RunningFrame(AdmittedJob job, Slot& first_slot) : admitted(std::move(job)), slot(first_slot) {}

  const Frame& frame() const { return admitted.job.frame; }
  const Segment& segment() const { return program.segments[segment_index]; }
  Event& event(Moment moment) const { return (*events)[moment]; }
  // Notes a stream that a failure must wait for.
  Stream& Use(Stream& stream) {
    if (!std::ranges::count(streams_used, &stream)) streams_used.push_back(&stream);
    return stream;
  }

  AdmittedJob admitted;
  Slot& slot;  // which may have another frame by now
  Program program;
  size_t segment_index = 0;
  std::vector<Stage> stages;  // that it has entered on the device, in order
  absl::Status status;

  std::unique_ptr<FrameEvents> events;
  std::vector<Stream*> streams_used;

  FrameMemory memory;
  DeviceBlock device_block;
  HostBuffer staging{nullptr, nullptr};
  int64_t staging_bytes = 0;
  Loaded loaded;

  std::string plan_key;
  std::shared_ptr<const BackendPlan> plan;
  std::shared_ptr<BackendPlan> new_plan;  // the same, if this frame built it
  FrameHistory history;

  StageTimes host_times;  // of the stages that no event times
  // When the host began these, in seconds since the frame was received. The device starts each on
  // an idle stream, so this also ties its clock to the host's.
  double planning_began = 0;
  double loading_began = 0;
  int encoder_batch_frames = 0;
};

}  // namespace bevserve
