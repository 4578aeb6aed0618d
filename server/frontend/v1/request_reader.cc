#include "server/frontend/v1/request_reader.h"

#include "common/rig_reader.h"
#include "kernels/status_macros.h"
#include "server/frontend/shared_memory/regions.h"
#include "server/video/stream.h"

namespace bevserve {
namespace {

static_assert(static_cast<int>(Encoding::kH265) == v1::ENCODING_H265 &&
              static_cast<int>(RequestedYuvMatrix::kBt709) == v1::YUV_MATRIX_BT709 &&
              static_cast<int>(OrientationChoice::kIgnore) == v1::EXIF_ORIENTATION_IGNORE &&
              static_cast<int>(RequestedType::kInt8) == v1::DATA_TYPE_INT8 &&
              static_cast<int>(RequestedLayout::kChannelsLast) == v1::LAYOUT_CHANNELS_LAST);

absl::StatusOr<EgoMotion> ReadEgoMotion(const v1::EgoMotion& message) {
  EgoMotion motion;
  BEV_ASSIGN_OR_RETURN(motion.reference_to_world,
                       Within("reference_to_world: ", ReadPose(message.reference_to_world())));
  for (const v1::CameraEgoPose& pose : message.cameras())
    motion.cameras.push_back({pose.camera(), ReadPose(pose.ego_to_world())});
  return motion;
}

}  // namespace

std::vector<OutputRequest> ReadOutputRequests(
    const google::protobuf::RepeatedPtrField<v1::OutputRequest>& messages) {
  std::vector<OutputRequest> requests;
  for (const v1::OutputRequest& message : messages) {
    requests.push_back({message.name(), static_cast<Encoding>(message.encoding()),
                        static_cast<RequestedType>(message.dtype()),
                        static_cast<RequestedLayout>(message.layout())});
    if (!message.has_region()) continue;
    const v1::RegionOfInterest& region = message.region();
    requests.back().region = {region.x_low(), region.x_high(), region.y_low(), region.y_high()};
  }
  return requests;
}

absl::StatusOr<SharedBytes> RequestReader::Find(const v1::SharedRange& range) const {
  if (regions_ == nullptr)
    return absl::FailedPreconditionError("region: this server has no --shared-memory-socket");
  return regions_->Find(range.region(), range.offset(), range.size());
}

absl::StatusOr<InputTensor> RequestReader::ReadInput(const v1::Tensor& message) const {
  InputTensor tensor{
      .name = message.name(),
      .camera = message.camera(),
      .encoding = static_cast<Encoding>(message.encoding()),
      .dtype = static_cast<RequestedType>(message.dtype()),
      .layout = static_cast<RequestedLayout>(message.layout()),
      .shape = {message.shape().begin(), message.shape().end()},
      .row_stride = message.row_stride(),
      .yuv_matrix = static_cast<RequestedYuvMatrix>(message.yuv_matrix()),
      .full_range = message.full_range(),
      .file = {message.bit_depth(), static_cast<OrientationChoice>(message.exif_orientation())},
      .packet_index = message.packet_index(),
      .data = message.data()};
  if (message.has_shared()) {
    BEV_ASSIGN_OR_RETURN(tensor.shared, Within("shared.", Find(message.shared())));
  }
  return tensor;
}

// Every frame after the first packet has a turn, so that all run on the decoders' device.
std::shared_ptr<VideoTurn> RequestReader::ReceiveVideo(const v1::Frame& message) {
  if (!video_) return nullptr;
  std::vector<InputTensor> packets;
  for (const v1::Tensor& input : message.inputs()) {
    if (!IsVideo(static_cast<Encoding>(input.encoding()))) continue;
    // One that cannot be read fails its frame, and leaves a gap in its camera's packets.
    if (absl::StatusOr<InputTensor> packet = ReadInput(input); packet.ok())
      packets.push_back(*std::move(packet));
  }
  has_had_video_ |= !packets.empty();
  return has_had_video_ ? video_->Receive(packets) : nullptr;
}

absl::StatusOr<Request> RequestReader::Read(const v1::Frame& message, ModelHandle model) {
  std::shared_ptr<VideoTurn> video = ReceiveVideo(message);
  if (message.has_rig()) {
    rig_ = Within("rig.", ReadRig(message.rig()));
    if (absl::Status invalid = rig_.status(); !invalid.ok()) {
      rig_ = absl::FailedPreconditionError(absl::StrCat(
          "rig: the last one sent was invalid, so send another (", invalid.message(), ")"));
      return invalid;
    }
  }
  BEV_RETURN_IF_ERROR(rig_.status());
  Request request{.model = std::move(model),
                  .rig = *rig_,
                  .video = std::move(video),
                  .timestamp_ns = message.timestamp_ns(),
                  .history_only = message.history_only(),
                  .key_frame = message.key_frame()};
  if (message.has_ego_motion()) {
    BEV_ASSIGN_OR_RETURN(request.ego_motion,
                         Within("ego_motion.", ReadEgoMotion(message.ego_motion())));
  }
  for (const v1::Tensor& input : message.inputs()) {
    absl::StatusOr<InputTensor> tensor = ReadInput(input);
    if (!tensor.ok())
      return Within(absl::StrCat("inputs[", request.inputs.size(), "]."), tensor.status());
    request.inputs.push_back(*std::move(tensor));
  }
  if (message.has_reply_to()) {
    BEV_ASSIGN_OR_RETURN(request.reply_to, Within("reply_to.", Find(message.reply_to())));
  }
  return request;
}

}  // namespace bevserve
