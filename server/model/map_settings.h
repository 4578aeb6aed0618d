#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/geometry/grid.h"

namespace YAML {  // NOLINT(readability-identifier-naming): yaml-cpp's
class Node;
}

namespace bevserve {

enum class Reduce : uint8_t { kNone, kArgmax, kThreshold };

// A `grid`: where an output's cells are, if not where the model's are. It has x, y and z, each with
// a step of 0 if none was given.
using OutputRanges = std::array<std::optional<Range>, 3>;

absl::StatusOr<OutputRanges> ParseOutputRanges(const YAML::Node& node);

// `axis` is 0 for x.
Range RangeOf(const OutputRanges& ranges, const Grid& grid, size_t axis);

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
