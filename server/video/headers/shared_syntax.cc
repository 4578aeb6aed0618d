#include "server/video/headers/shared_syntax.h"

#include <array>

#include "kernels/status_macros.h"

namespace bevserve {
namespace {

// The largest coding block is 64 pixels wide.
constexpr int kMostCroppedPixels = 128;

// From ITU-T H.273.
enum MatrixCoefficients : uint8_t { kBt709 = 1, kNoMatrix = 2, kBt470 = 5, kSmpte170 = 6 };

template <typename... Pieces>
absl::Status NotServed(const Pieces&... pieces) {
  return absl::UnimplementedError(absl::StrCat(pieces...));
}

}  // namespace

void ReadWindow(BitReader& bits, VideoFormat& format) {
  format.size = format.decoder.coded;
  if (!bits.Flag()) return;
  const auto offset = [&] {
    return 2 * bits.Golomb(kMostInSizeField);
  };  // it counts chroma samples
  format.left = offset();
  format.size.width -= format.left + offset();
  format.top = offset();
  format.size.height -= format.top + offset();
}

absl::Status CheckWindow(const VideoFormat& format) {
  const auto fits = [](int shown, int coded) {
    return shown > 0 && coded % 8 == 0 && coded - shown <= kMostCroppedPixels;
  };
  const ImageSize coded = format.decoder.coded;
  if (fits(format.size.width, coded.width) && fits(format.size.height, coded.height))
    return absl::OkStatus();
  return Invalid("its SPS codes ", coded.width, "x", coded.height, " pixels to show ",
                 format.size.width, "x", format.size.height);
}

absl::Status CheckSampling(int chroma_format_idc, int luma_bits, int chroma_bits) {
  constexpr std::array kNames{"4:0:0", "4:2:0", "4:2:2", "4:4:4"};
  if (chroma_format_idc == 1 && luma_bits == 8 && chroma_bits == 8) return absl::OkStatus();
  return NotServed("it is ", std::max(luma_bits, chroma_bits), "-bit ",
                   kNames.at(chroma_format_idc), "; encode it as 8-bit 4:2:0");
}

absl::Status ReadColours(BitReader& bits, VideoFormat& format) {
  constexpr int kExtendedSar = 255;
  if (bits.Flag() && bits.Bits(8) == kExtendedSar) bits.Skip(32);
  if (bits.Flag()) bits.Skip(1);  // overscan
  int matrix = kNoMatrix;
  if (bits.Flag()) {  // video_signal_type_present_flag
    bits.Skip(3);
    format.is_full_range = bits.Flag();
    if (bits.Flag()) matrix = bits.Bits(24) & 255;
  }
  if (bits.Flag()) bits.SkipGolombs(2);  // the chroma location
  if (matrix == kNoMatrix) return absl::OkStatus();
  format.is_bt709 = matrix == kBt709;
  if (matrix == kBt709 || matrix == kBt470 || matrix == kSmpte170) return absl::OkStatus();
  return NotServed("its colour matrix is number ", matrix, " of H.273; use BT.709 or BT.601");
}

absl::Status DamagedHeader(std::string_view which) { return Invalid("its ", which, " is damaged"); }

absl::Status NoParameterSets() {
  return absl::FailedPreconditionError(
      "its parameter sets (SPS and PPS) have not come on this stream; send them before it");
}

absl::Status LostReference() {
  return absl::FailedPreconditionError("it builds on a picture that never came");
}

absl::Status ReordersPictures() {
  return NotServed(
      "the video has B-frames, so its packets are not in the order of time; turn them off in the "
      "encoder");
}

absl::Status IsInterlaced() { return NotServed("it is interlaced; encode it as progressive"); }

}  // namespace bevserve
