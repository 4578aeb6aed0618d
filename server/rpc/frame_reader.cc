#include "server/rpc/frame_reader.h"

#include "kernels/status_macros.h"
#include "server/rpc/input_reader.h"
#include "server/rpc/rig_reader.h"

namespace bevserve {

absl::StatusOr<Frame> FrameReader::Read(const v1::Frame& message) {
  if (message.has_rig()) {
    rig_ = Within("rig.", ReadRig(message.rig()));
    if (absl::Status invalid = rig_.status(); !invalid.ok()) {
      rig_ = absl::FailedPreconditionError(absl::StrCat(
          "rig: the last one sent was invalid, so send another (", invalid.message(), ")"));
      return invalid;
    }
  }
  BEV_RETURN_IF_ERROR(rig_.status());
  Frame frame{.rig = *rig_};
  if (message.has_ego_motion()) {
    BEV_RETURN_IF_ERROR(Within("ego_motion.", ApplyEgoMotion(message.ego_motion(), frame.rig)));
  }
  BEV_ASSIGN_OR_RETURN(frame.projection, Within("rig.", MakeProjection(model_->view, frame.rig)));
  BEV_ASSIGN_OR_RETURN(frame.inputs, ReadInputs(message, *model_, frame.rig));
  BEV_RETURN_IF_ERROR(AddOutputs(outputs_, *model_, frame));
  return frame;
}

}  // namespace bevserve
