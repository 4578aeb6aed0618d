#pragma once

#include <functional>

#include "absl/status/statusor.h"
#include "kernels/cuda/resources.h"

namespace bevserve::bench {

// Times work on one stream between events. Results are medians, in microseconds.
class GpuTimer {
 public:
  using Enqueue = std::function<absl::Status()>;

  static absl::StatusOr<GpuTimer> Create(gpu::StreamContext context);

  // Replays a graph that runs the work 20 times, each after a flush of L2, whose own time it takes
  // off.
  absl::StatusOr<double> TimeReplay(const Enqueue& work) const;

  // Enqueues the work anew on an idle stream each time, so the host's part is counted too.
  absl::StatusOr<double> TimeEager(const Enqueue& work) const;

 private:
  absl::StatusOr<double> Median(int runs, const Enqueue& work) const;

  cudaStream_t stream_ = nullptr;
  gpu::DeviceBuffer flush_;
  gpu::Event start_;
  gpu::Event stop_;
  double flush_microseconds_ = 0;  // what a replay spends on each flush
};

}  // namespace bevserve::bench
