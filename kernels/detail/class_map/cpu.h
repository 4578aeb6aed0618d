#pragma once

#include "kernels/cpu/thread_pool.h"
#include "kernels/detail/class_map/reduction.h"

namespace bevserve::cpu {

void ReduceScores(const ScoreReduction& reduction, const void* scores, uint8_t* result,
                  ThreadPool& threads);

}  // namespace bevserve::cpu
