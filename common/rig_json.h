#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "bevserve/v1/rig.pb.h"

namespace bevserve {

// Reads rig.json's text. An unknown or repeated key is an error. ReadRig() checks the numbers.
absl::StatusOr<v1::Rig> ParseRigJson(std::string_view json);

}  // namespace bevserve
