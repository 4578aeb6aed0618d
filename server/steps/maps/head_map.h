#pragma once

#include "kernels/detail/class_map/reduction.h"
#include "server/model/offers.h"
#include "server/runtime/sample_outputs.h"
#include "server/steps/maps/keys.h"

namespace bevserve {

// An output that `maps` describes.
struct HeadMap {
  TensorSpec spec;
  size_t output = 0;                        // of the head
  std::optional<ScoreReduction> reduction;  // without one, the map is that output itself
  std::vector<MapAxis> axes;
  std::vector<std::string> classes;
};

// Finds the head's output that an entry of `maps` is about, and checks the entry against its shape
// and its values.
absl::StatusOr<HeadMap> FindHeadMap(const MapSettings& settings, const Grid& grid,
                                    const std::vector<TensorSpec>& outputs,
                                    const SampleOutputs& sample);

}  // namespace bevserve
