// What a client may say of how its JPEG or PNG file is to be read.
#pragma once

#include <cstdint>

namespace bevserve {

// With the values of bevserve.v1.ExifOrientation.
// NOLINTNEXTLINE(performance-enum-size): it holds whatever number the client sent
enum class OrientationChoice : int32_t { kUnspecified, kApply, kIgnore };

struct FileOptions {
  int bit_depth = 0;  // how many of a 16-bit value's low bits are used, or 0 if it did not say
  OrientationChoice orientation = OrientationChoice::kUnspecified;
};

}  // namespace bevserve
