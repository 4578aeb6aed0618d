#include "common/annex_b.h"

namespace bevserve {
namespace {

// Or the size of `data`, if there is none. Looking for the last byte is quick even in a run of
// zeros.
size_t FindStartCode(std::string_view data) {
  for (size_t one = data.find('\1', 2); one < data.size(); one = data.find('\1', one + 3)) {
    if (data[one - 1] == 0 && data[one - 2] == 0) return one - 2;
  }
  return data.size();
}

NalUnit::Kind H264Kind(int type) {
  using enum NalUnit::Kind;
  if (type == 1 || type == 5) return type == 5 ? kKeySlice : kSlice;
  if (type == 7 || type == 8) return type == 7 ? kSps : kPps;
  return kOther;
}

NalUnit::Kind H265Kind(int type) {
  using enum NalUnit::Kind;
  if (type <= 9) return kSlice;
  if (type >= 16 && type <= 21) return kKeySlice;
  if (type >= 32 && type <= 34) return static_cast<NalUnit::Kind>(type - 32);
  return kOther;
}

NalUnit ReadNalHeader(VideoCodec codec, std::string_view bytes) {
  const size_t header = codec == VideoCodec::kH264 ? 1 : 2;
  if (bytes.size() < header) return {bytes};
  const auto first = static_cast<uint8_t>(bytes[0]);
  if (codec == VideoCodec::kH264) return {bytes, bytes.substr(1), first & 31, H264Kind(first & 31)};
  const int type = first >> 1 & 63;
  const bool is_base_layer = (first & 1) == 0 && static_cast<uint8_t>(bytes[1]) >> 3 == 0;
  return {bytes, bytes.substr(2), type, is_base_layer ? H265Kind(type) : NalUnit::Kind::kOther};
}

}  // namespace

std::optional<NalUnit> TakeNalUnit(VideoCodec codec, std::string_view& data) {
  if (!data.empty()) data.remove_prefix(FindStartCode(data));
  if (data.empty()) return std::nullopt;
  data.remove_prefix(kStartCode.size());
  std::string_view bytes = data.substr(0, FindStartCode(data));
  data.remove_prefix(bytes.size());
  // No unit ends in a zero, which is padding or the first byte of a longer start code.
  bytes = bytes.substr(0, bytes.find_last_not_of('\0') + 1);
  return ReadNalHeader(codec, bytes);
}

}  // namespace bevserve
