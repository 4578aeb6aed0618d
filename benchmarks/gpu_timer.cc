#include "benchmarks/gpu_timer.h"

#include <vector>

#include "client/cli/bench/percentile.h"
#include "kernels/cuda/error.h"

namespace bevserve::bench {
namespace {

constexpr int kWarmUps = 3;
constexpr int kReplays = 11;
constexpr int kRunsInGraph = 20;
constexpr int kEagerRuns = 101;
constexpr int64_t kFlushBytes = int64_t{256} << 20;  // several times any L2

}  // namespace

absl::StatusOr<GpuTimer> GpuTimer::Create(gpu::StreamContext context) {
  GpuTimer timer;
  timer.stream_ = context.stream;
  BEV_ASSIGN_OR_RETURN(timer.flush_, gpu::DeviceBuffer::AllocateAsync(kFlushBytes, context));
  BEV_ASSIGN_OR_RETURN(timer.start_, gpu::MakeEvent());
  BEV_ASSIGN_OR_RETURN(timer.stop_, gpu::MakeEvent());
  BEV_ASSIGN_OR_RETURN(timer.flush_microseconds_,
                       timer.TimeReplay([] { return absl::OkStatus(); }));
  return timer;
}

absl::StatusOr<double> GpuTimer::TimeReplay(const Enqueue& work) const {
  BEV_RETURN_IF_CUDA_ERROR(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal),
                           "capturing");
  for (int run = 0; run < kRunsInGraph; ++run) {
    BEV_RETURN_IF_CUDA_ERROR(cudaMemsetAsync(flush_.data(), run, kFlushBytes, stream_), "flushing");
    BEV_RETURN_IF_ERROR(work());
  }
  cudaGraph_t captured = nullptr;
  BEV_RETURN_IF_CUDA_ERROR(cudaStreamEndCapture(stream_, &captured), "capturing");
  const gpu::Owned<cudaGraph_t, cudaGraphDestroy> graph(captured);
  cudaGraphExec_t instantiated = nullptr;
  BEV_RETURN_IF_CUDA_ERROR(cudaGraphInstantiate(&instantiated, captured), "instantiating");
  const gpu::Owned<cudaGraphExec_t, cudaGraphExecDestroy> replay(instantiated);
  BEV_ASSIGN_OR_RETURN(const double microseconds, Median(kReplays, [&] {
                         return gpu::ToStatus(cudaGraphLaunch(instantiated, stream_), "replaying");
                       }));
  return microseconds / kRunsInGraph - flush_microseconds_;
}

absl::StatusOr<double> GpuTimer::TimeEager(const Enqueue& work) const {
  return Median(kEagerRuns, work);
}

absl::StatusOr<double> GpuTimer::Median(int runs, const Enqueue& work) const {
  std::vector<double> times;
  for (int run = -kWarmUps; run < runs; ++run) {
    BEV_RETURN_IF_CUDA_ERROR(cudaEventRecord(start_.get(), stream_), "timing");
    BEV_RETURN_IF_ERROR(work());
    BEV_RETURN_IF_CUDA_ERROR(cudaEventRecord(stop_.get(), stream_), "timing");
    BEV_RETURN_IF_ERROR(gpu::Wait(stop_));
    float milliseconds = 0;
    BEV_RETURN_IF_CUDA_ERROR(cudaEventElapsedTime(&milliseconds, start_.get(), stop_.get()),
                             "timing");
    if (run >= 0) times.push_back(1e3 * milliseconds);
  }
  return cli::Percentile(times, 0.5);
}

}  // namespace bevserve::bench
