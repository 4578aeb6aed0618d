#include "kernels/detail/depth_image/cpu.h"

#include <algorithm>
#include <cstring>

#include "kernels/detail/cpu/scalar.h"
#include "kernels/status_macros.h"

namespace bevserve::cpu {

absl::Status DrawDepth(const DepthImageJob& job, PointCloud cloud, void* images,
                       ThreadPool& threads, absl::FunctionRef<absl::Status()> progress) {
  // Through the slowest lens, these take each camera a few milliseconds.
  constexpr int kPointsAtATime = 8192;
  std::memset(images, 0, job.pixels() * SizeOf(job.dtype));
  for (int first = 0; first < cloud.count; first += kPointsAtATime) {
    BEV_RETURN_IF_ERROR(progress());
    const int end = std::min(first + kPointsAtATime, cloud.count);
    threads.ParallelFor(std::ssize(job.cameras), [&](int64_t camera) {
      for (int i = first; i < end; ++i) {
        if (const SeenPoint seen = See(job.cameras[camera], job.size, cloud, i); seen.pixel >= 0)
          StoreFloat(seen.depth, images, job.dtype, camera * job.size.pixels() + seen.pixel);
      }
    });
  }
  return absl::OkStatus();
}

}  // namespace bevserve::cpu
