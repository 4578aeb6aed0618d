#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "kernels/geometry/image.h"

namespace bevserve::cli {

// From the header of a JPEG or PNG file.
absl::StatusOr<ImageSize> SizeOfImage(const std::string& file);

}  // namespace bevserve::cli
