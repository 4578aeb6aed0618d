#include "client/cpp/video.h"

#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"

namespace bevserve::client {
namespace {

// Such as the end of a sequence, filler data, or a suffix SEI message.
bool FollowsItsPicture(VideoCodec codec, int type) {
  return codec == VideoCodec::kH264 ? type >= 10 && type <= 12
                                    : (type >= 36 && type <= 38) || type == 40;
}

}  // namespace

VideoCodec CodecOf(v1::Encoding encoding) {
  return encoding == v1::ENCODING_H264 ? VideoCodec::kH264 : VideoCodec::kH265;
}

v1::Tensor MakeVideoPacket(std::string_view camera, v1::Encoding encoding, const absl::Cord& data,
                           int64_t index) {
  v1::Tensor packet;
  packet.set_name("image");
  packet.set_camera(camera);
  packet.set_encoding(encoding);
  packet.set_data(data);
  packet.set_packet_index(index);
  return packet;
}

bool IsVideoPacket(const v1::Tensor& tensor) {
  return tensor.encoding() == v1::ENCODING_H264 || tensor.encoding() == v1::ENCODING_H265;
}

bool IsKeyFrame(const v1::Tensor& packet) {
  absl::Cord data = packet.data();
  std::string_view rest = data.Flatten();
  while (const std::optional<NalUnit> unit = TakeNalUnit(CodecOf(packet.encoding()), rest)) {
    if (unit->is_slice()) return unit->kind == NalUnit::Kind::kKeySlice;
  }
  return false;
}

std::vector<std::string> SplitVideo(v1::Encoding encoding, std::string_view file) {
  const VideoCodec codec = CodecOf(encoding);
  std::vector<std::string> pictures;
  std::string waiting;  // the units since the last slice
  while (const std::optional<NalUnit> unit = TakeNalUnit(codec, file)) {
    const bool starts =
        unit->starts_picture() && (!pictures.empty() || unit->kind == NalUnit::Kind::kKeySlice);
    if (starts) pictures.emplace_back();
    if (pictures.empty() && !unit->is_parameter_set()) continue;
    const bool is_suffix = waiting.empty() && FollowsItsPicture(codec, unit->type);
    absl::StrAppend(&waiting, kStartCode, unit->bytes);
    if (unit->is_slice() || is_suffix) pictures.back() += std::exchange(waiting, {});
  }
  return pictures;
}

}  // namespace bevserve::client
