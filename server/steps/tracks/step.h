#pragma once

#include "server/steps/keys.h"

namespace bevserve {

// The key `tracks`, which gives each row of `boxes` the id of its object, as the output of that
// name.
absl::StatusOr<std::string> ReadTracks(const YAML::Node& value, const std::filesystem::path& folder,
                                       ModelSettings& settings);

}  // namespace bevserve
