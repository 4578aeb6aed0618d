// The orientation that a camera or an editor recorded in an image file.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/codec/file_options.h"
#include "kernels/geometry/image.h"

namespace bevserve {

// EXIF's tag 274, from 1 to 8: how the stored pixels differ from the upright picture.
class Orientation {
 public:
  // The one to apply to this JPEG or PNG file. Libraries disagree on whether to apply any, so it is
  // an error for the file to have one and the client no choice.
  static absl::StatusOr<Orientation> Choose(std::string_view file, OrientationChoice choice);

  Orientation() = default;

  bool is_upright() const { return tag_ == 1; }
  // From the stored size to the upright one, or back.
  ImageSize Turned(ImageSize size) const;
  // Both images are packed RGB.
  void TurnUpright(const uint8_t* stored, ImageSize upright, uint8_t* rgb) const;

 private:
  explicit Orientation(int tag) : tag_(tag) {}

  int tag_ = 1;
};

}  // namespace bevserve
