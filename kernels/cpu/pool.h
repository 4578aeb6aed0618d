#pragma once

#include "kernels/cpu/plan.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/views.h"

namespace bevserve::cpu {

// Sums depth x feature into every cell of `grid`, empty ones included. All views are host memory
// with the plan's extents. The same inputs give the same bytes, whatever the number of threads.
PoolFlags Pool(const Plan& plan, DepthView depth, FeatureView features, GridView grid,
               ThreadPool& threads);

}  // namespace bevserve::cpu
