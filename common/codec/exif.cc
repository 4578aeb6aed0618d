#include "common/codec/exif.h"

#include <algorithm>
#include <array>

#include "absl/strings/strip.h"
#include "common/codec/decode.h"
#include "kernels/status_macros.h"

namespace bevserve {
namespace {

using std::string_view_literals::operator""sv;

constexpr std::string_view kExifMark = "Exif\0\0"sv;

// How an upright pixel is found among the stored ones: swap x and y, and then mirror.
struct Turn {
  const char* description;
  bool swaps_axes;
  bool mirrors_x;
  bool mirrors_y;
};
// By tag, from 1.
constexpr std::array<Turn, 8> kTurns{
    {{"no turn", false, false, false},
     {"a mirroring from left to right", false, true, false},
     {"a rotation by 180 degrees", false, true, true},
     {"a mirroring from top to bottom", false, false, true},
     {"a mirroring about the diagonal", true, false, false},
     {"a rotation by 90 degrees clockwise", true, false, true},
     {"a mirroring about the other diagonal", true, true, true},
     {"a rotation by 90 degrees anticlockwise", true, true, false}}};

// These two give nothing, or 0, past the end.
std::string_view Slice(std::string_view bytes, size_t offset, size_t size) {
  return bytes.substr(std::min(offset, bytes.size()), size);
}

size_t NumberAt(std::string_view bytes, size_t offset, size_t size, bool big_endian = true) {
  const std::string_view digits = Slice(bytes, offset, size);
  if (digits.size() < size) return 0;
  size_t number = 0;
  for (size_t i = 0; i < size; ++i)
    number = number << 8 | static_cast<uint8_t>(digits[big_endian ? i : size - 1 - i]);
  return number;
}

// A JPEG has it in an APP1 segment before the first scan.
std::string_view ExifOfJpeg(std::string_view file) {
  constexpr size_t kApp1 = 0xE1;
  constexpr size_t kStartOfScan = 0xDA;
  // Like libjpeg, this passes over stray bytes and fill bytes between segments.
  for (size_t at = file.find('\xFF', 2); at != std::string_view::npos; at = file.find('\xFF', at)) {
    const size_t marker = NumberAt(file, ++at, 1);
    if (marker == kStartOfScan) break;
    if (marker == 0 || marker == 0xFF) continue;
    const size_t length = NumberAt(file, at + 1, 2);  // which counts its own two bytes
    const std::string_view segment = Slice(file, at + 3, std::max<size_t>(length, 2) - 2);
    if (marker == kApp1 && segment.starts_with(kExifMark)) return segment;
    at += 1 + length;
  }
  return {};
}

// A PNG has it in an eXIf chunk, before or after the pixels.
std::string_view ExifOfPng(std::string_view file) {
  constexpr size_t kSignatureBytes = 8;
  constexpr size_t kFramingBytes = 12;  // a chunk's length, type and checksum
  for (size_t at = kSignatureBytes; at < file.size(); at += kFramingBytes + NumberAt(file, at, 4)) {
    if (Slice(file, at + 4, 4) == "eXIf") return Slice(file, at + 8, NumberAt(file, at, 4));
  }
  return {};
}

// EXIF is a TIFF file, and the tag is in its first directory. Decoders take a bad value for 1.
int OrientationTag(std::string_view exif) {
  constexpr size_t kOrientation = 274;
  constexpr size_t kLongType = 4;
  constexpr size_t kEntryBytes = 12;
  const std::string_view tiff = absl::StripPrefix(exif, kExifMark);
  const auto number = [&](size_t offset, size_t size) {
    return NumberAt(tiff, offset, size, /*big_endian=*/tiff.starts_with("MM"));
  };
  const size_t directory = number(4, 4);
  for (size_t i = 0; i < number(directory, 2); ++i) {
    const size_t entry = directory + 2 + i * kEntryBytes;
    if (number(entry, 2) != kOrientation) continue;
    const size_t tag = number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2);
    return tag >= 1 && tag <= kTurns.size() ? static_cast<int>(tag) : 1;
  }
  return 1;
}

}  // namespace

absl::StatusOr<Orientation> Orientation::Choose(std::string_view file, OrientationChoice choice) {
  if (choice == OrientationChoice::kIgnore) return Orientation();
  const int tag = OrientationTag(IsPng(file) ? ExifOfPng(file) : ExifOfJpeg(file));
  if (tag == 1 || choice == OrientationChoice::kApply) return Orientation(tag);
  return Invalid("its EXIF orientation is ", tag, ", which asks for ", kTurns[tag - 1].description,
                 "; give exif_orientation: `apply` if the calibration is of the turned picture, as "
                 "OpenCV reads it, or `ignore` if it is of the stored one, as Pillow does");
}

ImageSize Orientation::Turned(ImageSize size) const {
  return kTurns[tag_ - 1].swaps_axes ? ImageSize{size.height, size.width} : size;
}

void Orientation::TurnUpright(const uint8_t* stored, ImageSize upright, uint8_t* rgb) const {
  const Turn& turn = kTurns[tag_ - 1];
  const ImageSize size = Turned(upright);
  for (int y = 0; y < upright.height; ++y) {
    for (int x = 0; x < upright.width; ++x) {
      int64_t column = turn.swaps_axes ? y : x;
      int64_t row = turn.swaps_axes ? x : y;
      if (turn.mirrors_x) column = size.width - 1 - column;
      if (turn.mirrors_y) row = size.height - 1 - row;
      rgb = std::copy_n(stored + 3 * (row * size.width + column), 3, rgb);
    }
  }
}

}  // namespace bevserve
