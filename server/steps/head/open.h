// The keys of the networks that take a grid, and loading them. Each needs those before it in the
// model loaded.
#pragma once

#include "server/model/open_network.h"
#include "server/steps/keys.h"

namespace bevserve {

absl::StatusOr<std::string> ReadGridNetwork(const YAML::Node& value,
                                            const std::filesystem::path& folder,
                                            ModelSettings& settings);
absl::StatusOr<std::string> ReadHead(const YAML::Node& value, const std::filesystem::path& folder,
                                     ModelSettings& settings);

absl::StatusOr<std::shared_ptr<GridNetwork>> LoadGridNetwork(const Model& model,
                                                             const NetworkSettings& settings,
                                                             LoadingContext context);

absl::StatusOr<std::shared_ptr<HeadNetwork>> LoadHead(const Model& model,
                                                      const NetworkSettings& settings,
                                                      LoadingContext context);

// For a step after the head, if a setting names an output that the head lacks.
absl::Status MissingHeadOutput(const std::string& name, const std::vector<TensorSpec>& outputs);

}  // namespace bevserve
