// Splits H.264 and H.265 in the byte stream format of their Annex B into NAL units.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace bevserve {

enum class VideoCodec : uint8_t { kH264, kH265 };

inline constexpr std::string_view kStartCode{"\0\0\1", 3};

struct NalUnit {
  // An H.265 unit above the base layer is kOther.
  enum class Kind : uint8_t { kVps, kSps, kPps, kSlice, kKeySlice, kOther };

  std::string_view bytes;    // from its header on, with no start code
  std::string_view payload;  // after its header
  int type = 0;              // nal_unit_type
  Kind kind = Kind::kOther;

  bool is_parameter_set() const { return kind <= Kind::kPps; }
  bool is_slice() const { return kind == Kind::kSlice || kind == Kind::kKeySlice; }
  // Both standards say so in a slice's first bit.
  bool starts_picture() const { return is_slice() && !payload.empty() && (payload[0] & 0x80) != 0; }
};

// Removes the next unit, and whatever comes before it, from the front of `data`.
std::optional<NalUnit> TakeNalUnit(VideoCodec codec, std::string_view& data);

}  // namespace bevserve
