#include "server/rpc/frame_reader.h"

#include "kernels/quote.h"
#include "kernels/status_macros.h"
#include "server/rpc/input_reader.h"
#include "server/rpc/rig_reader.h"

namespace bevserve {
namespace {

absl::StatusOr<OutputFormat> ReadOutput(const v1::OutputRequest& request) {
  if (!request.name().empty() && request.name() != kGridOutput) {
    return Invalid("name: got ", Quote(request.name()), "; the only output is ", kGridOutput);
  }
  BEV_RETURN_IF_ERROR(CheckDense(request.encoding()));
  OutputFormat format;
  if (request.dtype() != v1::DATA_TYPE_UNSPECIFIED) {
    BEV_ASSIGN_OR_RETURN(format.dtype, ReadDType(request.dtype()));
  }
  BEV_ASSIGN_OR_RETURN(format.layout, ReadLayout(request.layout(), format.layout));
  return format;
}

}  // namespace

absl::StatusOr<OutputFormat> ReadOutputs(
    const google::protobuf::RepeatedPtrField<v1::OutputRequest>& outputs) {
  if (outputs.empty()) return OutputFormat();
  if (outputs.size() > 1) {
    return Invalid("outputs: got ", outputs.size(), "; ask for the grid once");
  }
  return Within("outputs[0].", ReadOutput(outputs[0]));
}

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
  Frame frame{.rig = *rig_, .output = output_};
  if (message.has_ego_motion()) {
    BEV_RETURN_IF_ERROR(Within("ego_motion.", ApplyEgoMotion(message.ego_motion(), frame.rig)));
  }
  BEV_ASSIGN_OR_RETURN(frame.projection, Within("rig.", MakeProjection(model_->view, frame.rig)));
  BEV_ASSIGN_OR_RETURN(frame.inputs, ReadInputs(message, *model_, frame.rig));
  return frame;
}

}  // namespace bevserve
