#pragma once

#include "server/steps/keys.h"

namespace bevserve {

inline constexpr const char* kBoxesName = "boxes";

// The key `boxes`, which makes the output of that name from a CenterPoint head's maps, or from the
// boxes that a head decodes itself.
absl::StatusOr<std::string> ReadBoxes(const YAML::Node& value, const std::filesystem::path& folder,
                                      ModelSettings& settings);

}  // namespace bevserve
