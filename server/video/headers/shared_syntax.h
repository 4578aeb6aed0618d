// What the two standards have in common, and the errors for both.
#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "common/bit_reader.h"
#include "server/video/format.h"

namespace bevserve {

// No field that counts pixels or blocks may be larger, so their sums cannot overflow.
inline constexpr int kMostInSizeField = 1 << 16;

// The four offsets of a cropping or conformance window, if its flag is set.
void ReadWindow(BitReader& bits, VideoFormat& format);
absl::Status CheckWindow(const VideoFormat& format);

absl::Status CheckSampling(int chroma_format_idc, int luma_bits, int chroma_bits);

// The VUI from its start through the chroma location.
absl::Status ReadColours(BitReader& bits, VideoFormat& format);

absl::Status DamagedHeader(std::string_view which);
absl::Status NoParameterSets();
absl::Status LostReference();
absl::Status ReordersPictures();
absl::Status IsInterlaced();

}  // namespace bevserve
