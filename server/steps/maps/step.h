#pragma once

#include "server/steps/keys.h"

namespace bevserve {

// The key `maps`. Each entry says what the axes of one of the head's outputs mean, and may reduce
// it to a byte for each cell, as a new output.
absl::StatusOr<std::string> ReadMaps(const YAML::Node& value, const std::filesystem::path& folder,
                                     ModelSettings& settings);

}  // namespace bevserve
