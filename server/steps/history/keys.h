#pragma once

#include "server/steps/keys.h"

namespace bevserve {

// The key `history`.
absl::StatusOr<std::string> ReadHistory(const YAML::Node& value,
                                        const std::filesystem::path& folder,
                                        ModelSettings& settings);

}  // namespace bevserve
