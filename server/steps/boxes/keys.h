#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/detail/boxes/decoding.h"
#include "server/steps/output_ranges.h"

namespace bevserve {

// A model's `boxes`.
struct BoxSettings {
  std::vector<std::string> classes;  // of all the tasks, in order
  BoxDecoding decoding;              // without the maps' size and axes, which the head gives
  bool heatmap_is_stated = false;
  OutputRanges ranges;  // that the maps cover
};

absl::StatusOr<BoxSettings> ParseBoxes(const YAML::Node& node);

// Their part of the model's hash. It must never change for existing settings.
std::string CanonicalText(const BoxSettings& settings);

}  // namespace bevserve
