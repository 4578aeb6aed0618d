#pragma once

#include <vector>

#include "server/model/model.h"
#include "server/runtime/model_networks.h"
#include "server/runtime/sample_outputs.h"

namespace bevserve {

// The error for a setting that names an output which the head lacks.
absl::Status MissingHeadOutput(const std::string& name, const std::vector<TensorSpec>& outputs);

// Finds each task's maps among a head's outputs, by name. Checks their shapes and values against
// the model's `boxes`, which are `settings`.
absl::StatusOr<BoxHead> FindBoxMaps(const Model& model, const BoxSettings& settings,
                                    const std::vector<TensorSpec>& outputs,
                                    const SampleOutputs& sample);

}  // namespace bevserve
