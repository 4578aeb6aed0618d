#pragma once

#include "server/model/map_settings.h"
#include "server/runtime/model_networks.h"
#include "server/runtime/sample_outputs.h"

namespace bevserve {

// Finds the head's output that an entry of `maps` is about, and checks the entry against its shape
// and its values.
absl::StatusOr<HeadMap> FindHeadMap(const MapSettings& settings, const Grid& grid,
                                    const std::vector<TensorSpec>& outputs,
                                    const SampleOutputs& sample);

}  // namespace bevserve
