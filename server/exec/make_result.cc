#include "server/exec/make_result.h"

#include <utility>

namespace bevserve {
namespace {

absl::Status ReadTimes(const RunningFrame& running, const Event& epoch, FrameResult& result) {
  using enum Stage;
  const FrameEvents& events = *running.events;
  absl::Status status;
  const auto between = [&](const Event& start, const Event& end) {
    const absl::StatusOr<double> seconds = end.SecondsAfter(start);
    status.Update(seconds.status());
    return seconds.value_or(0);
  };
  // Only the frame's start is measured from the distant epoch, which costs precision.
  const double start = between(epoch, events.StartOf(kDecode));
  const auto at = [&](const Event& event) {
    return start + between(events.StartOf(kDecode), event);
  };
  DeviceTimeline& timeline = result.timeline;
  timeline.upload = {at(events.StartOf(kUpload)), at(events[Moment::kUploaded])};
  timeline.compute = {at(events.StartOf(kEncode)), at(events.StartOf(kDownload))};
  timeline.download = {timeline.compute.end, at(events[Moment::kDownloaded])};

  StageTimes& times = result.times;
  times[kQueue] = running.left_queue;
  times[kDecode] = timeline.upload.start - start;
  times[kUpload] = timeline.upload.end - timeline.upload.start;
  for (size_t i = 0; i + 1 < running.stages.size(); ++i)
    times[running.stages[i]] =
        between(events.StartOf(running.stages[i]), events.StartOf(running.stages[i + 1]));
  times[kDownload] = timeline.download.end - timeline.compute.end;
  return status;
}

// Once the result has its times. From the encoder on, each stage starts as the last one ends.
void SetStarts(const RunningFrame& running, FrameResult& result) {
  StageTimes& starts = result.starts;
  const double uploading = running.loading_began + result.times[Stage::kDecode].value_or(0);
  starts[Stage::kQueue] = 0;
  starts[Stage::kDecode] = running.loading_began;
  starts[Stage::kUpload] = uploading;
  double next = uploading + result.timeline.compute.start - result.timeline.upload.start;
  for (const Stage stage : running.stages) {
    starts[stage] = next;
    next += result.times[stage].value_or(0);
  }
}

}  // namespace

absl::StatusOr<FrameResult> MakeResult(RunningFrame& running, const Backend& backend,
                                       const Event& epoch) {
  const Frame& frame = running.frame();
  FrameResult result{.channels = frame.channels,
                     .warnings = frame.warnings,
                     .encoder_batch_frames = running.encoder_batch_frames,
                     .grid_to_world = frame.grid_to_world};
  BEV_RETURN_IF_ERROR(ReadTimes(running, epoch, result));
  SetStarts(running, result);
  if (backend.is_host())
    result.times[Stage::kUpload] = result.times[Stage::kDownload] = std::nullopt;

  for (const Output& output : frame.outputs) result.outputs.push_back({output});
  for (const Report& report : running.program.reports)
    BEV_RETURN_IF_ERROR(report(running.context(), result));
  for (const Commit& commit : running.program.commits) commit(running.context(), result);

  // This comes last, since a commit may write to the reply, and a short Subcord() is a copy.
  const absl::Cord reply =
      frame.shared_reply ? absl::Cord() : std::move(running.admitted.output).IntoCord();
  for (OutputTensor& tensor : result.outputs)
    tensor.data = reply.Subcord(tensor.output.offset, tensor.bytes());
  return result;
}

}  // namespace bevserve
