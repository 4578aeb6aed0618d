// Makes JPEG files for tests of a decoder.
#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "kernels/geometry/image.h"

struct jpeg_compress_struct;  // NOLINT(readability-identifier-naming): libjpeg's

namespace bevserve {

// Encodes a kRgb image, after `configure` has changed libjpeg's default settings. Settings that
// libjpeg refuses end the process.
std::string EncodeJpeg(const ImageView& image,
                       absl::FunctionRef<void(jpeg_compress_struct&)> configure);

}  // namespace bevserve
