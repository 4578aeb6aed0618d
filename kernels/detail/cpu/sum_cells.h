// The CPU pool's inner loop. Not installed: it may change freely.
#pragma once

#include <cstdint>

#include "kernels/cpu/plan.h"

namespace bevserve::cpu {

struct CellRow {
  const uint32_t* starts;  // into `points`: one for each cell, and one more
  int64_t cells;
  const Plan::Point* points;
  const float* shares;  // one for each of `points`, or null if they are all 1
  const float* depth;   // null if every point weighs 1
  float threshold;
  const float* features;
  int64_t channels;
};

// Writes sums[cells,channels] with the widest vectors that this processor has. All widths round
// alike, so every processor gives the same bytes.
void SumCells(const CellRow& row, float* sums);

}  // namespace bevserve::cpu
