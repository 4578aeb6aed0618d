#include "server/video/packet_checker.h"

#include <utility>

#include "kernels/status_macros.h"
#include "server/video/headers/shared_syntax.h"

namespace bevserve {
namespace {

// Of one camera. They are usually under 200 bytes together.
constexpr size_t kMostParameterBytes = 16384;

}  // namespace

absl::Status AtPacket(int64_t index, const absl::Status& status) {
  return status.ok() ? status : Within(absl::StrCat("packet ", index, ": "), status);
}

absl::StatusOr<std::optional<CodedPicture>> PacketChecker::Check(VideoCodec codec, int64_t index,
                                                                 std::string_view packet) {
  if (!headers_ || codec != codec_) {
    codec_ = codec;
    headers_ = codec == VideoCodec::kH264 ? MakeH264Reader() : MakeH265Reader();
    parameter_sets_.clear();
    Break(absl::FailedPreconditionError("it has had no key frame on this stream"));
  }
  const std::optional<int64_t> last = std::exchange(last_index_, index);
  if (broken_.ok() && last && (index <= *last || index - 1 != *last)) {
    Break(absl::FailedPreconditionError(
        absl::StrCat("packet ", index, " came after packet ", *last, ", so a picture is lost")));
  }
  absl::StatusOr<std::optional<CodedPicture>> picture = Read(packet);
  if (picture.ok()) return picture;
  if (picture.status() != broken_) Break(AtPacket(index, picture.status()));
  return broken_;
}

void PacketChecker::Break(absl::Status why) {
  broken_ = std::move(why);
  ++serial_;
}

// Other kinds of unit, such as SEI, do not change the pixels, and no decoder sees them.
absl::StatusOr<std::optional<CodedPicture>> PacketChecker::Read(std::string_view packet) {
  const size_t zeros = packet.find_first_not_of('\0');
  if (zeros < 2 || zeros == std::string_view::npos || packet[zeros] != 1) {
    return Invalid(
        "it does not begin with a start code; send Annex B, which an MP4 file's packets become "
        "through FFmpeg's mp4toannexb filters");
  }
  std::optional<CodedPicture> picture;
  bool has_parameter_sets = false;
  while (const std::optional<NalUnit> unit = TakeNalUnit(codec_, packet)) {
    has_parameter_sets |= unit->is_parameter_set();
    if (unit->is_parameter_set()) BEV_RETURN_IF_ERROR(KeepParameterSet(*unit));
    if (unit->is_slice()) BEV_RETURN_IF_ERROR(AddSlice(*unit, picture));
  }
  if (!picture && !has_parameter_sets)
    return Invalid("it has no picture of ", codec_ == VideoCodec::kH264 ? "H.264" : "H.265");
  if (!picture) return picture;
  broken_ = absl::OkStatus();
  picture->serial = ++serial_;
  return picture;
}

absl::Status PacketChecker::KeepParameterSet(const NalUnit& unit) {
  size_t bytes = 0;
  for (const auto& [key, kept] : parameter_sets_) {
    if (kept == unit.bytes) return absl::OkStatus();
    bytes += kept.size();
  }
  if (bytes + unit.bytes.size() > kMostParameterBytes)
    return Invalid("the camera's parameter sets take more than ", kMostParameterBytes, " bytes");
  BEV_ASSIGN_OR_RETURN(const int id, headers_->ReadParameterSet(unit));
  parameter_sets_[{unit.kind, id}] = unit.bytes;
  parameter_sets_changed_ = true;
  return absl::OkStatus();
}

absl::Status PacketChecker::AddSlice(const NalUnit& unit, std::optional<CodedPicture>& picture) {
  const bool is_key = unit.kind == NalUnit::Kind::kKeySlice;
  if (!is_key && !picture) BEV_RETURN_IF_ERROR(broken_);
  if (unit.starts_picture() == picture.has_value()) {
    return Invalid(picture ? "it has more than one picture" : "it lacks its picture's first slice",
                   "; send one whole picture in each packet");
  }
  BEV_ASSIGN_OR_RETURN(const VideoFormat format, headers_->ReadSlice(unit));
  if (!picture && is_key) format_ = format;
  if (format != format_) return Invalid("its size or format changes without a key frame");
  if (picture && picture->is_key != is_key) return DamagedHeader("slice header");
  if (!picture) {
    picture = CodedPicture{.format = format, .is_key = is_key};
    // Decoding may start at any key frame.
    if (std::exchange(parameter_sets_changed_, false) || is_key) {
      for (const auto& [key, set] : parameter_sets_)
        absl::StrAppend(&picture->data, kStartCode, set);
    }
  }
  absl::StrAppend(&picture->data, kStartCode, unit.bytes);
  return absl::OkStatus();
}

}  // namespace bevserve
