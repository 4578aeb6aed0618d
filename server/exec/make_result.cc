#include "server/exec/make_result.h"

#include <utility>

#include "server/exec/warnings.h"
#include "server/model/model.h"

namespace bevserve {
namespace {

absl::Status ReadTimes(const RunningFrame& running, const Event& epoch, FrameResult& result) {
  using enum Moment;
  absl::Status status;
  const auto between = [&](const Event& start, Moment end) {
    const absl::StatusOr<double> seconds = running.event(end).SecondsAfter(start);
    status.Update(seconds.status());
    return seconds.value_or(0);
  };
  // Only the frame's start is measured from the distant epoch, which costs precision.
  const double start = between(epoch, kDecoding);
  const auto at = [&](Moment moment) { return start + between(running.event(kDecoding), moment); };
  const DeviceTimeline timeline{
      {at(kUploading), at(kUploaded)}, {at(kEncoding), at(kDownloading)}, {0, at(kDownloaded)}};
  result.timeline = timeline;
  result.timeline.download.start = timeline.compute.end;

  StageTimes& times = result.times;
  if (running.new_plan) times[Stage::kPlan] = between(running.event(kPlanning), kPlanned);
  times[Stage::kDecode] = timeline.upload.start - start;
  times[Stage::kUpload] = timeline.upload.end - timeline.upload.start;
  for (size_t i = 0; i + 1 < running.stages.size(); ++i)
    times[running.stages[i]] =
        between(running.event(StartOf(running.stages[i])), StartOf(running.stages[i + 1]));
  times[Stage::kDownload] = timeline.download.end - timeline.compute.end;
  return status;
}

// Once the result has its times. From the encoder on, each stage starts as the last one ends.
void SetStarts(const RunningFrame& running, FrameResult& result) {
  StageTimes& starts = result.starts;
  const double uploading = running.loading_began + result.times[Stage::kDecode].value_or(0);
  starts[Stage::kQueue] = 0;
  starts[Stage::kPlan] = running.planning_began;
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
  FrameResult result{
      .channels = frame.channels,
      .is_colour = std::holds_alternative<ImageInputs>(frame.inputs) && !frame.model->encoder,
      .warnings = frame.warnings,
      .plan_cached = !running.new_plan,
      .times = running.host_times,
      .encoder_batch_frames = running.encoder_batch_frames,
      .jpegs_on_device = running.loaded.jpegs_on_device,
      .jpegs_on_host = running.loaded.jpegs_on_host};
  BEV_RETURN_IF_ERROR(ReadTimes(running, epoch, result));
  SetStarts(running, result);
  if (backend.is_host())
    result.times[Stage::kUpload] = result.times[Stage::kDownload] = std::nullopt;

  const std::vector<int64_t>& points = running.plan->points_per_camera;
  for (size_t sent = 0; sent < points.size(); ++sent) {
    const size_t i = frame.IndexInRig(sent);
    const Camera& camera = frame.rig.cameras[i];
    result.cameras.push_back(
        {camera.name, points[i], PreprocessingFor(frame.model->view, camera).image_to_input});
  }
  AddWarnings(frame, points, running.events->flags(), result.warnings);

  const absl::Cord reply =
      frame.shared_reply ? absl::Cord() : std::move(running.admitted.output).IntoCord();
  for (const Output& output : frame.outputs) {
    OutputTensor& tensor = result.outputs.emplace_back(output);
    if (output.packing)
      tensor.packed = ReadPacked(*output.packing, running.memory.reply + output.offset);
    if (output.kind == OutputKind::kBoxes)
      tensor.output.spec.shape[0] = running.events->flags().boxes.count;
    tensor.data =
        reply.Subcord(output.offset, tensor.packed ? tensor.packed->bytes : tensor.output.bytes());
  }
  return result;
}

}  // namespace bevserve
