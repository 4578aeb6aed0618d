#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace bevserve {

// Reads a file from `bevtools quantise`, which must be for the network that has this hash. Gives
// the scale of each convolution's input, in the network's order, or 0 for one that is not to be
// int8.
absl::StatusOr<std::vector<float>> ReadInt8Scales(const std::filesystem::path& path,
                                                  std::string_view network_hash);

}  // namespace bevserve
