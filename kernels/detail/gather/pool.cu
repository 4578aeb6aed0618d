#include "kernels/cuda/pool.h"

#include <cstdint>

#include "kernels/cuda/error.h"
#include "kernels/detail/gather/launch_pool.cuh"
#include "kernels/detail/gather/storage.h"
#include "kernels/limits.h"

namespace bevserve::gpu {
namespace {

// The widest loads that the channel count allows.
auto LauncherFor(FeatureView features) {
  const int channels = features.channels;
  if (features.dtype == DType::kFloat16) {
    return channels % 8 == 0 ? LaunchWideGatherPool<__half, __half>
                             : LaunchGatherPool<__half, __half, 1, 1>;
  }
  if (channels % 8 == 0) return LaunchWideGatherPool<__half, float>;
  return channels % 4 == 0 ? LaunchGatherPool<__half, float, 4, 1>
                           : LaunchGatherPool<__half, float, 1, 1>;
}

}  // namespace

absl::Status PoolAsync(const Plan& plan, DepthView depth, FeatureView features, GridView grid,
                       cudaStream_t stream, PoolFlags* flags) {
  if (features.channels < 1 || features.channels > kMaxChannels) {
    return Invalid("features: ", features.channels, " channels; give 1 to ", kMaxChannels);
  }
  if (!IsAligned(features.data) || !IsAligned(grid.data))
    return Invalid("features and grid must be device memory aligned to 16 bytes");
  return ToStatus(
      LauncherFor(features)({plan.storage().arrays, depth, features, grid, flags}, stream),
      "GatherPoolKernel");
}

}  // namespace bevserve::gpu
