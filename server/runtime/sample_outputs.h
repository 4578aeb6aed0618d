// What a network returned for a made-up input at start-up, which shows what its outputs mean.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

namespace bevserve {

// One row of each output. Those that are not fp32 or fp16 are empty.
using SampleOutputs = std::vector<std::vector<float>>;

inline bool HasValueOutsideUnitRange(std::span<const float> values) {
  constexpr float kRounding = 1e-3F;
  return std::ranges::any_of(values, [](float x) { return x < -kRounding || x > 1 + kRounding; });
}

// Logits of anything rare are mostly negative, and a sigmoid gives no such value. Zeros alone say
// nothing.
inline bool LookLikeProbabilities(std::span<const float> values) {
  return !HasValueOutsideUnitRange(values) &&
         std::ranges::any_of(values, [](float x) { return x > 0; });
}

}  // namespace bevserve
