#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/model/model.h"

namespace bevserve {

absl::StatusOr<std::vector<Model>> Presets();

// Reads models.yaml. An error names the model and the key; an unknown or repeated key is one.
// The paths of networks are relative to `folder`, or to the file's own.
absl::StatusOr<std::vector<Model>> ParseModels(std::string_view yaml,
                                               const std::filesystem::path& folder = {});
absl::StatusOr<std::vector<Model>> ReadModelsFile(const std::filesystem::path& path);

}  // namespace bevserve
