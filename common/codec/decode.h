// Image decoders. Each gives the pixels that Pillow's convert("RGB") gives for an 8-bit file; `rgb`
// is packed RGB of exactly `size`. A file of another size is refused from its header, and a
// truncated or corrupt one is an error, never a partial picture. Running out of memory is
// RESOURCE_EXHAUSTED. Thread-safe.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/codec/exif.h"
#include "kernels/geometry/image.h"
#include "kernels/geometry/resample.h"
#include "kernels/status_macros.h"

namespace bevserve {

// Called every few rows while a file is decoded. An error stops the decoder, which returns it.
using DecodeProgress = absl::FunctionRef<absl::Status()>;

inline bool IsPng(std::string_view file) { return file.starts_with("\x89PNG"); }

// Decodes a whole JPEG or PNG file, and applies any orientation. `size` is the upright picture's.
absl::Status DecodeUpright(std::string_view file, ImageSize size, FileOptions options, uint8_t* rgb,
                           DecodeProgress progress = absl::OkStatus);

struct JpegHeader {
  // The format of the file's own planes, or kRgb if no format gives libjpeg's pixels from them.
  PixelFormat planar_format = PixelFormat::kRgb;
  // The file is YCbCr or grey rather than RGB.
  bool is_ordinary = false;
};

absl::StatusOr<JpegHeader> ReadJpegHeader(std::string_view file, ImageSize size);

// Decodes `rows` of the image into `pixels`, which has layout.bytes(). `layout` is kRgb of any
// stride, or the DecodedView() of the header's planar format. Bytes outside BytesOfRows() may or
// may not be written. The other rows are only entropy-decoded, so damage anywhere in the file is
// found.
absl::Status DecodeJpeg(std::string_view file, const ImageView& layout, Window rows,
                        uint8_t* pixels, DecodeProgress progress = absl::OkStatus);

inline absl::Status DecodeJpeg(std::string_view file, ImageSize size, uint8_t* rgb,
                               DecodeProgress progress = absl::OkStatus) {
  return DecodeJpeg(file, ImageView{nullptr, size, int64_t{size.width} * 3}, {0, size.height}, rgb,
                    progress);
}

// The most memory that decoding or checking any file of this size takes, beside the pixels.
int64_t MostJpegScratchBytes(ImageSize size, int64_t file_bytes);
inline constexpr int64_t kMostPngScratchBytes = 1 << 20;

// Whether this is a baseline file of one scan with nothing missing, malformed or left over. Far
// quicker than decoding it.
bool IsWholeJpeg(std::string_view file, ImageSize size);

// A colour JPEG file of one grey level, for tests of a decoder.
std::string MakeGreyJpeg(ImageSize size, uint8_t level);

// Drops alpha, and keeps the highest eight of a 16-bit value's `bit_depth` bits.
absl::Status DecodePng(std::string_view file, ImageSize size, int bit_depth, uint8_t* rgb,
                       DecodeProgress progress = absl::OkStatus);

inline absl::Status WrongImageSize(int64_t width, int64_t height, ImageSize expected) {
  return Invalid("the image is ", width, "x", height, ", but its calibration calls for ",
                 expected.width, "x", expected.height);
}

}  // namespace bevserve
