// What stereo and a head's memory share: a network's inputs from the first earlier frame.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "server/model/network_settings.h"
#include "server/steps/history/frame_history.h"

namespace bevserve {

// For each of a network's `inputs` that is `from: earlier`, the index of its output.
absl::StatusOr<std::map<size_t, size_t>> FindEarlierOutputs(const NetworkSettings& settings,
                                                            const Network& network,
                                                            const std::vector<TensorSpec>& outputs);

// An input that the host works out at the frame's turn. `row` takes the earlier frame and the
// index of a row, and gives that row's `width` numbers.
Buffer SetUpEarlierNumbers(ProgramBuilder& program, DType dtype, int rows, int width,
                           std::function<std::vector<float>(const EarlierFrame&, int)> row);

inline constexpr int kMatrixNumbers = 16;
// As a 4x4 matrix, by rows.
std::vector<float> MatrixOf(const Affine3& transform);

}  // namespace bevserve
