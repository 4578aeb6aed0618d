// The start-up check that an encoder's output for an image depends on neither the batch size nor
// the other images, beyond rounding. Without it, merging frames could silently change their grids.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/runtime/batch_runner.h"
#include "server/runtime/sample_outputs.h"
#include "server/runtime/synthetic_input.h"

namespace bevserve {

struct CheckedBatchSizes {
  std::vector<int> sizes;             // ascending
  std::vector<std::string> warnings;  // for the log
  SampleOutputs sample;
};

// How many rows a runner needs for ChooseBatchSizes(). `requested` is as there.
int RowsForBatchCheck(std::span<const int> requested, bool on_host);

// The sizes to serve at. `inputs` has an item for each of the runner's. An error says what to set.
//
// - At any size, the same inputs must give the same outputs twice.
// - One requested size is not checked further, since a network may mix its cameras on purpose.
// - Several must all pass.
// - With none, the default sizes are tried, and those that pass are used. One size alone cannot
//   show that it is right, so at least two must agree, unless the network runs at no size but 1.
absl::StatusOr<CheckedBatchSizes> ChooseBatchSizes(BatchRunner& runner,
                                                   std::span<const SyntheticInput> inputs,
                                                   std::span<const int> requested);

}  // namespace bevserve
