#pragma once

#include <cstdint>
#include <optional>

#include "common/annex_b.h"
#include "kernels/geometry/image.h"

namespace bevserve {

// What a decoder is made for. Its pictures are progressive, 8-bit and 4:2:0.
struct DecoderKind {
  VideoCodec codec = VideoCodec::kH264;
  ImageSize coded;       // a whole number of blocks
  int dpb_pictures = 0;  // the size of the decoded picture buffer

  bool operator==(const DecoderKind&) const = default;
  int64_t picture_bytes() const { return coded.pixels() * 3 / 2; }
};

// What a sequence parameter set says of its pictures.
struct VideoFormat {
  DecoderKind decoder;
  // The part of the coded picture that is the image.
  int left = 0;
  int top = 0;
  ImageSize size;
  // Unset where the stream does not say.
  std::optional<bool> is_bt709;
  std::optional<bool> is_full_range;

  bool operator==(const VideoFormat&) const = default;
};

}  // namespace bevserve
