// Reduces a head's scores to a byte for each cell. cpu::ReduceScores() and gpu::ReduceScoresAsync()
// carry it out.
#pragma once

#include <cstdint>

#include "kernels/geometry/host_device.h"
#include "kernels/views.h"

namespace bevserve {

// The scores are [outer,classes,inner].
struct ScoreReduction {
  DType dtype = DType::kFloat32;
  int64_t outer = 1;
  int classes = 1;  // at most 256 for an arg-max
  int64_t inner = 1;
  // An arg-max gives [outer,inner]: the first of the best classes. Otherwise the result has the
  // scores' shape, with 1 where a score is over the threshold.
  bool is_argmax = true;
  float threshold = 0;

  constexpr int64_t result_bytes() const { return outer * inner * (is_argmax ? 1 : classes); }
};

// Byte `index` of the result. `load(index)` reads a score.
template <typename Load>
BEV_HOST_DEVICE uint8_t ReduceAt(const ScoreReduction& reduction, int64_t index, Load load) {
  if (!reduction.is_argmax) return load(index) > reduction.threshold ? 1 : 0;
  const int64_t inner = reduction.inner;
  const int64_t first = index / inner * reduction.classes * inner + index % inner;
  int best_class = 0;
  float best_score = load(first);
  for (int i = 1; i < reduction.classes; ++i) {
    if (const float score = load(first + i * inner); score > best_score) {
      best_class = i;
      best_score = score;
    }
  }
  return static_cast<uint8_t>(best_class);
}

}  // namespace bevserve
