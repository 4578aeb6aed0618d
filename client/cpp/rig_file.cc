#include "client/cpp/rig_file.h"

#include "proto/rig_json.h"

namespace bevserve::client {

absl::StatusOr<v1::Rig> ParseRig(std::string_view json) { return ParseRigJson(json); }

}  // namespace bevserve::client
