#pragma once

#include "kernels/cpu/thread_pool.h"
#include "kernels/detail/join/job.h"

namespace bevserve::cpu {

// Writes every value of `job.joined`, and flags any that is not finite.
void JoinGrids(const JoinJob& job, PoolFlags& flags, ThreadPool& threads);

}  // namespace bevserve::cpu
