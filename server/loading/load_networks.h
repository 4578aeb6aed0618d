#pragma once

#include <filesystem>

#include "absl/status/status.h"
#include "server/device/backend.h"
#include "server/model/model.h"

namespace bevserve {

// Opens, checks and warms the model's encoder and head, if it has them, on each device. Where a
// network and its configuration disagree, the error gives both shapes. An encoder must also pass
// the check in batch_check.h.
absl::Status LoadNetworks(Model& model, const Backends& backends,
                          const std::filesystem::path& plugin_folder);

}  // namespace bevserve
