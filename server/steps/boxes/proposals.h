#pragma once

#include "server/steps/keys.h"

namespace bevserve {

// The key `boxes` with `from`, for a head that decodes its own.
absl::StatusOr<std::string> ReadProposals(const YAML::Node& value, ModelSettings& settings);

}  // namespace bevserve
