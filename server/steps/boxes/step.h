#pragma once

#include "server/steps/keys.h"

namespace bevserve {

inline constexpr const char* kBoxesName = "boxes";

// The key `boxes`, which decodes a CenterPoint head's maps into the output of that name.
absl::StatusOr<std::string> ReadBoxes(const YAML::Node& value, const std::filesystem::path& folder,
                                      ModelSettings& settings);

}  // namespace bevserve
