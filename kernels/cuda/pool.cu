#include "kernels/cuda/pool.h"

#include <algorithm>
#include <cstdint>

#include "kernels/cuda/error.h"
#include "kernels/cuda/pool_kernel.cuh"
#include "kernels/limits.h"

namespace bevserve::gpu {
namespace {

template <typename T, int kWidth, int kLoads>
absl::Status Launch(PoolArguments arguments, uint32_t blocks, cudaStream_t stream) {
  using Pooler = BlockPooler<T, kWidth, kLoads>;
  // An odd number of accesses between cells keeps the channels-first store free of bank conflicts.
  constexpr int kAccess = kWidth == 1 ? 1 : 4;
  const int channels = arguments.features.channels;
  arguments.cell_stride = (std::min(channels, PoolTuning::kSlabChannels) / kAccess | 1) * kAccess;
  const dim3 grid(blocks, CeilDiv(channels, PoolTuning::kSlabChannels));
  PoolKernel<Pooler>
      <<<grid, PoolTuning::kThreads, Pooler::SharedBytes(arguments.cell_stride), stream>>>(
          arguments);
  return CheckLaunch("PoolKernel");
}

// The widest loads that the channel count allows.
auto LauncherFor(FeatureView features) {
  if (features.dtype == DType::kFloat16) {
    return features.channels % 8 == 0 ? Launch<__half, 8, 1> : Launch<__half, 1, 1>;
  }
  if (features.channels % 8 == 0) return Launch<float, 4, 2>;
  return features.channels % 4 == 0 ? Launch<float, 4, 1> : Launch<float, 1, 1>;
}

bool Usable(const void* data) {
  return data != nullptr && reinterpret_cast<uintptr_t>(data) % 16 == 0;
}

}  // namespace

absl::Status PoolAsync(const Plan& plan, DepthView depth, FeatureView features, GridView grid,
                       cudaStream_t stream, PoolFlags* flags) {
  if (features.channels < 1 || features.channels > kMaxChannels) {
    return Invalid("features: ", features.channels, " channels; give 1 to ", kMaxChannels);
  }
  if (!Usable(features.data) || !Usable(grid.data)) {
    return Invalid("features and grid must be device memory aligned to 16 bytes");
  }
  const Plan::Storage& storage = plan.storage();
  const PoolArguments arguments{storage.points.data<PackedPoint>(),
                                storage.tasks.data<Task>(),
                                storage.counts.data<TaskCounts>(),
                                storage.task_capacity,
                                plan.shape(),
                                plan.grid().levels(),
                                plan.grid().rows(),
                                plan.grid().columns(),
                                depth,
                                features,
                                grid,
                                flags,
                                /*cell_stride=*/0};
  return LauncherFor(features)(arguments, storage.likely_tasks, stream);
}

}  // namespace bevserve::gpu
