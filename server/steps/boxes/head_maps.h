#pragma once

#include <array>
#include <optional>
#include <vector>

#include "server/core/tensor_spec.h"
#include "server/model/model.h"
#include "server/steps/boxes/keys.h"

namespace bevserve {

// How a head's outputs become boxes.
struct BoxHead {
  using TaskOutputs = std::array<std::optional<size_t>, static_cast<size_t>(BoxMap::kCount)>;

  BoxDecoding decoding;
  std::vector<TaskOutputs> outputs;  // for each task, the index of each map that the head has
};

// Finds each task's maps among a head's outputs, by name. Checks their shapes and values against
// the model's `boxes`, which are `settings`.
absl::StatusOr<BoxHead> FindBoxMaps(const Model& model, const BoxSettings& settings,
                                    const std::vector<TensorSpec>& outputs,
                                    const SampleOutputs& sample);

}  // namespace bevserve
