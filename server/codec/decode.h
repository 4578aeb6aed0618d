// Image decoders. Each writes packed RGB of exactly `size` to `rgb`, with the pixels that Pillow's
// convert("RGB") gives for an 8-bit file. A file of another size is refused from its header, and a
// truncated or corrupt one is an error, never a partial picture. Thread-safe.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "kernels/geometry/image.h"
#include "kernels/status_macros.h"

namespace bevserve {

absl::Status DecodeJpeg(std::string_view file, ImageSize size, uint8_t* rgb);

// Whether this is a baseline file of one scan with nothing missing or malformed. Far quicker than
// decoding it.
bool IsWholeJpeg(std::string_view file, ImageSize size);

// Whether the header is sound, has this size, and says YCbCr or grey rather than RGB.
bool IsOrdinaryJpeg(std::string_view file, ImageSize size);

// A colour JPEG file of one grey level, for tests of a decoder.
std::string MakeGreyJpeg(ImageSize size, uint8_t level);

// Drops alpha, and keeps the high byte of 16-bit values.
absl::Status DecodePng(std::string_view file, ImageSize size, uint8_t* rgb);

inline absl::Status WrongImageSize(int64_t width, int64_t height, ImageSize expected) {
  return Invalid("the image is ", width, "x", height, ", but its calibration calls for ",
                 expected.width, "x", expected.height);
}

}  // namespace bevserve
