// Chooses a form of the gather pool, and launches it. Half and T are as in BlockPooler.
#pragma once

#include "kernels/detail/gather/pool_kernel.cuh"

namespace bevserve::gpu {

template <typename Tuning, typename Half, typename T, int kWidth, int kLoads, int kChannels = 0>
cudaError_t LaunchTuned(const GatherArguments& arguments, cudaStream_t stream) {
  using Pooler = BlockPooler<Tuning, Half, T, kWidth, kLoads, kChannels>;
  const int channels = arguments.features.channels;
  const dim3 grid(arguments.plan.max_tasks(), CeilDiv(channels, Pooler::kSlabChannels));
  GatherPoolKernel<Pooler>
      <<<grid, Pooler::kThreads, Pooler::SharedBytes(channels), stream>>>(arguments);
  return cudaGetLastError();
}

template <typename Half, typename T, int kWidth, int kLoads, int kChannels = 0>
cudaError_t LaunchGatherPool(const GatherArguments& arguments, cudaStream_t stream) {
  return arguments.plan.tiling.task_runs == Tiling::kSparseTaskRuns
             ? LaunchTuned<SparseTuning, Half, T, kWidth, kLoads, kChannels>(arguments, stream)
             : LaunchTuned<DenseTuning, Half, T, kWidth, kLoads, kChannels>(arguments, stream);
}

// For a multiple of 8 channels. FlashOcc has 32, BEVDet 64 and BEVFusion 80; as compile-time
// constants, they save each block several integer divisions.
template <typename Half, typename T>
cudaError_t LaunchWideGatherPool(const GatherArguments& arguments, cudaStream_t stream) {
  constexpr int kWidth = 16 / sizeof(T);
  constexpr int kLoads = 8 / kWidth;
  switch (arguments.features.channels) {
    case 32:
      return LaunchGatherPool<Half, T, kWidth, kLoads, 32>(arguments, stream);
    case 64:
      return LaunchGatherPool<Half, T, kWidth, kLoads, 64>(arguments, stream);
    case 80:
      return LaunchGatherPool<Half, T, kWidth, kLoads, 80>(arguments, stream);
    default:
      return LaunchGatherPool<Half, T, kWidth, kLoads>(arguments, stream);
  }
}

}  // namespace bevserve::gpu
