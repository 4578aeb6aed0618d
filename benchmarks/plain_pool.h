// The baseline: BEVPool v2 as its paper describes it (Huang and Huang, arXiv:2211.17111). Points
// are sorted by cell into intervals, and one thread sums one channel of one interval.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "absl/status/status.h"
#include "kernels/views.h"

namespace bevserve::bench {

// Device arrays.
struct PlainPlan {
  const int32_t* depth_index;    // for each point
  const int32_t* feature_index;  // for each point
  const int32_t* starts;         // for each interval, and one more
  const int32_t* cell;           // for each interval: an index into [Z,rows,columns]
  int intervals;
  int levels;
  int cells_per_level;
};

// Zeroes the grid and pools into it, summing in fp32. All three views have one dtype.
absl::Status PlainPoolAsync(const PlainPlan& plan, DepthView depth, FeatureView features,
                            GridView grid, cudaStream_t stream);

}  // namespace bevserve::bench
