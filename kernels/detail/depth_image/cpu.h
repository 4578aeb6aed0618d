#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/detail/depth_image/job.h"

namespace bevserve::cpu {

// Writes every pixel of `images`. Calls `progress` every few thousand points, and stops at an
// error.
absl::Status DrawDepth(const DepthImageJob& job, PointCloud cloud, void* images,
                       ThreadPool& threads,
                       absl::FunctionRef<absl::Status()> progress = absl::OkStatus);

}  // namespace bevserve::cpu
