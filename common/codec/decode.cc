#include "common/codec/decode.h"

#include <vector>

namespace bevserve {

absl::Status DecodeUpright(std::string_view file, ImageSize size, FileOptions options, uint8_t* rgb,
                           DecodeProgress progress) {
  const auto decode = [&](ImageSize stored, uint8_t* pixels) {
    return IsPng(file) ? DecodePng(file, stored, options.bit_depth, pixels, progress)
                       : DecodeJpeg(file, stored, pixels, progress);
  };
  BEV_ASSIGN_OR_RETURN(const Orientation orientation,
                       Orientation::Choose(file, options.orientation));
  if (orientation.is_upright()) return decode(size, rgb);
  std::vector<uint8_t> stored(3 * size.pixels());
  BEV_RETURN_IF_ERROR(
      Within("before it is turned upright, ", decode(orientation.Turned(size), stored.data())));
  orientation.TurnUpright(stored.data(), size, rgb);
  return absl::OkStatus();
}

}  // namespace bevserve
