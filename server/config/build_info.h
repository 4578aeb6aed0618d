#pragma once

#include <string_view>

namespace bevserve {

std::string_view Version();

// The text of server/config/models.yaml.
std::string_view PresetsYaml();

}  // namespace bevserve
