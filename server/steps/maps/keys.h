#pragma once

#include <string>
#include <vector>

#include "server/steps/output_ranges.h"

namespace bevserve {

enum class Reduce : uint8_t { kNone, kArgmax, kThreshold };

// An entry of a model's `maps`.
struct MapSettings {
  std::string name;
  std::string from;  // the head's output
  std::string axes;  // of that output, each of x, y, z and c at most once
  Reduce reduce = Reduce::kNone;
  double threshold = 0;
  bool threshold_is_stated = false;
  std::vector<std::string> classes;
  OutputRanges ranges;
};

absl::StatusOr<MapSettings> ParseMap(const YAML::Node& node);

// Its part of the model's hash. It must never change for existing settings.
std::string CanonicalText(const MapSettings& settings);

}  // namespace bevserve
