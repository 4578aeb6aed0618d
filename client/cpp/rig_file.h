#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "bevserve/v1/rig.pb.h"

namespace bevserve::client {

// Reads rig.json. An unknown or repeated key is an error; whether the numbers make sense is for the
// server to say.
absl::StatusOr<v1::Rig> ParseRig(std::string_view json);

}  // namespace bevserve::client
