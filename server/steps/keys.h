#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/model/model.h"

namespace bevserve {

// A key of models.yaml that adds a step to a model.
struct StepKey {
  std::string_view name;
  // Adds the step to `settings`, with paths relative to `folder`. Returns its lines of the text
  // that the model's hash is made from, which must never change for existing settings.
  absl::StatusOr<std::string> (*read)(const YAML::Node& value, const std::filesystem::path& folder,
                                      ModelSettings& settings);
};

std::span<const StepKey> StepKeys();

}  // namespace bevserve
