#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "server/core/frame.h"
#include "server/model/interface.h"

namespace bevserve {

// An output that a call asks for, before a frame has given it a shape.
struct OutputChoice {
  const OutputOffer* offer = &GridOffer();
  GridFormat grid_format;
};

absl::StatusOr<std::vector<OutputChoice>> ReadOutputs(std::span<const OutputRequest> requests,
                                                      const Model& model);

// Whether a call with these outputs needs the joined grid, whether it keeps history, and whether
// its frames are a sequence, for that or for another step's state.
bool JoinsGrids(const std::vector<OutputChoice>& choices);
bool KeepsHistory(const Model& model, const std::vector<OutputChoice>& choices);
bool IsSequence(const Model& model, const std::vector<OutputChoice>& choices);

// Adds the outputs to a frame whose inputs are set.
absl::Status AddOutputs(const std::vector<OutputChoice>& choices, Frame& frame);

}  // namespace bevserve
