// The shapes that the pooling kernels are timed on.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/geometry/projection.h"

namespace bevserve::bench {

struct PoolShape {
  std::string name;
  Projection projection;
  int channels;
};

// `samples` has the folders bevdet-golden and fisheye-parking, each with a rig.json.
absl::StatusOr<std::vector<PoolShape>> LoadPoolShapes(const std::filesystem::path& samples);

}  // namespace bevserve::bench
