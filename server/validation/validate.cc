#include "server/validation/validate.h"

#include <algorithm>
#include <array>

#include "kernels/limits.h"
#include "kernels/status_macros.h"
#include "server/validation/cameras.h"
#include "server/validation/extras.h"
#include "server/validation/inputs.h"
#include "server/video/stream.h"

namespace bevserve {
namespace {

// Files, video and extras are copied out of shared memory, but the rest are not.
bool IsReadInPlace(const InputTensor& tensor) {
  return tensor.encoding != Encoding::kJpeg && tensor.encoding != Encoding::kPng &&
         !IsVideo(tensor.encoding) &&
         std::ranges::count(std::array{kImageName, kDepthName, kLogitsName, kFeaturesName},
                            tensor.name) > 0;
}

absl::StatusOr<std::vector<SharedBytes>> FindInputsReadInPlace(const Request& request) {
  std::vector<SharedBytes> in_place;
  for (size_t i = 0; i < request.inputs.size(); ++i) {
    const InputTensor& tensor = request.inputs[i];
    if (!tensor.shared) continue;
    if (!tensor.data.empty()) return Invalid("inputs[", i, "].shared: give it or data, not both");
    if (!IsReadInPlace(tensor) && tensor.shared->on_gpu)
      return Invalid("inputs[", i,
                     "].shared: only depth, features and raw images can be in GPU memory");
    if (!IsReadInPlace(tensor)) continue;
    if (std::ssize(in_place) > kMaxCameras)
      return Invalid("inputs: there are more than any rig has cameras");
    if (tensor.shared->OverlapsAny(in_place))
      return Invalid("inputs[", i, "].shared: it overlaps another input");
    in_place.push_back(*tensor.shared);
  }
  return in_place;
}

absl::Status CheckReplyRoom(const SharedBytes& room, const Frame& frame,
                            const std::vector<SharedBytes>& in_place) {
  if (const Output* grid = frame.FindOutput(Origin::kPool); grid != nullptr && grid->packing)
    return Invalid("reply_to: a grid there is whole, dense, and fp32 or fp16");
  for (const Output& output : frame.outputs) {
    if (room.on_gpu && output.offer != nullptr && output.offer->is_made_in_reply)
      return Invalid("reply_to: the host makes ", output.spec.name,
                     ", so it cannot be in GPU memory");
  }
  if (std::ssize(room.bytes) < frame.reply_bytes())
    return Invalid("reply_to.size: got ", room.bytes.size(), "; the outputs take ",
                   frame.reply_bytes());
  return room.OverlapsAny(in_place) ? Invalid("reply_to: it overlaps an input") : absl::OkStatus();
}

absl::Status CheckDecodedSize(const Frame& frame) {
  int64_t bytes = 0;
  if (const auto* tensors = std::get_if<TensorInputs>(&frame.inputs)) {
    bytes = tensors->depth.size() + tensors->features.size();
  } else {
    for (const ImageInput& image : std::get<ImageInputs>(frame.inputs).images)
      bytes += image.decoded.view.bytes();
  }
  for (const ExtraTensor& extra : frame.extras) bytes += extra.count() * SizeOf(extra.wanted);
  if (bytes <= kMaxFrameBytes) return absl::OkStatus();
  return Invalid("inputs: they take ", bytes, " bytes once decoded; the limit is ", kMaxFrameBytes);
}

absl::Status ReadPlaceInSequence(const Request& request, bool is_sequence, Frame& frame) {
  if (request.history_only && !frame.keeps_history)
    return Invalid("history_only: this model, with these outputs, keeps no history");
  if (request.ego_motion) frame.ego_to_world = request.ego_motion->reference_to_world;
  if (request.ego_motion || request.rig.stationary)
    frame.grid_to_world = frame.ego_to_world * Inverse(request.rig.ego_to_grid).value_or(Affine3());
  if (!is_sequence) return absl::OkStatus();
  const char* state = frame.keeps_history ? "history" : "tracks";
  if (!frame.grid_to_world) {
    return Invalid("ego_motion: the model has ", state,
                   ", so each frame needs its pose, unless the rig is `stationary`");
  }
  if (request.stands_alone) {
    return Invalid("the model has ", state,
                   ", and a frame that is sent alone would have none, so its ",
                   frame.keeps_history ? "velocities" : "ids",
                   " would be wrong; send the frames on a stream or in a sequence, or set "
                   "reset_history if this one starts a scene");
  }
  frame.history_only = request.history_only;
  frame.key_frame = request.key_frame;
  frame.timestamp_ns = request.timestamp_ns;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Frame> Validate(const Request& request, const std::vector<OutputChoice>& outputs) {
  if (request.video) BEV_RETURN_IF_ERROR(request.video->status());
  Frame frame{.model = request.model,
              .video = request.video,
              .shared_reply = request.reply_to,
              .joins_grids = JoinsGrids(outputs),
              .keeps_history = KeepsHistory(*request.model, outputs)};
  BEV_RETURN_IF_ERROR(ReadPlaceInSequence(request, IsSequence(*request.model, outputs), frame));
  BEV_RETURN_IF_ERROR(ReadCameras(request, frame));
  BEV_ASSIGN_OR_RETURN(frame.projection,
                       Within("rig.", MakeProjection(frame.model->view, frame.rig)));
  BEV_ASSIGN_OR_RETURN(const std::vector<SharedBytes> in_place, FindInputsReadInPlace(request));
  BEV_RETURN_IF_ERROR(ReadInputs(request.inputs, frame));
  BEV_RETURN_IF_ERROR(AddOutputs(outputs, frame));
  BEV_RETURN_IF_ERROR(CompleteExtras(frame));
  BEV_RETURN_IF_ERROR(CheckDecodedSize(frame));
  if (request.reply_to) BEV_RETURN_IF_ERROR(CheckReplyRoom(*request.reply_to, frame, in_place));
  return frame;
}

}  // namespace bevserve
