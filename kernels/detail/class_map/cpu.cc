#include "kernels/detail/class_map/cpu.h"

#include <algorithm>

#include "kernels/detail/cpu/scalar.h"

namespace bevserve::cpu {

void ReduceScores(const ScoreReduction& reduction, const void* scores, uint8_t* result,
                  ThreadPool& threads) {
  constexpr int64_t kBytesPerTask = 1 << 14;
  const int64_t bytes = reduction.result_bytes();
  const auto load = [&](int64_t index) { return LoadAsFloat(scores, reduction.dtype, index); };
  threads.ParallelFor((bytes + kBytesPerTask - 1) / kBytesPerTask, [&](int64_t task) {
    const int64_t end = std::min(bytes, (task + 1) * kBytesPerTask);
    for (int64_t i = task * kBytesPerTask; i < end; ++i) result[i] = ReduceAt(reduction, i, load);
  });
}

}  // namespace bevserve::cpu
