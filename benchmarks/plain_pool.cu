#include "benchmarks/plain_pool.h"

#include "kernels/cuda/error.h"
#include "kernels/detail/cuda/launch.cuh"

namespace bevserve::bench {
namespace {

template <typename T>
__global__ void PlainPool(PlainPlan plan, const T* __restrict__ depth,
                          const T* __restrict__ features, int channels, Layout layout,
                          T* __restrict__ grid) {
  const auto thread = static_cast<int>(gpu::GlobalThread());
  const int interval = thread / channels;
  const int channel = thread % channels;
  if (interval >= plan.intervals) return;
  float sum = 0;
  const int end = plan.starts[interval + 1];
  for (int i = plan.starts[interval]; i < end; ++i) {
    sum = fmaf(static_cast<float>(depth[plan.depth_index[i]]),
               static_cast<float>(features[plan.feature_index[i] * channels + channel]), sum);
  }
  const int level = plan.cell[interval] / plan.cells_per_level;
  const int place = plan.cell[interval] % plan.cells_per_level;
  const int index = layout == Layout::kChannelsLast
                        ? (place * plan.levels + level) * channels + channel
                        : (level * channels + channel) * plan.cells_per_level + place;
  grid[index] = static_cast<T>(sum);
}

template <typename T>
void Launch(const PlainPlan& plan, DepthView depth, FeatureView features, GridView grid,
            cudaStream_t stream) {
  const unsigned blocks = gpu::BlocksFor(int64_t{plan.intervals} * features.channels);
  PlainPool<<<blocks, gpu::kBlockSize, 0, stream>>>(
      plan, static_cast<const T*>(depth.data), static_cast<const T*>(features.data),
      features.channels, grid.layout, static_cast<T*>(grid.data));
}

}  // namespace

absl::Status PlainPoolAsync(const PlainPlan& plan, DepthView depth, FeatureView features,
                            GridView grid, cudaStream_t stream) {
  const int64_t bytes = SizeOf(grid.dtype) * features.channels * plan.levels * plan.cells_per_level;
  BEV_RETURN_IF_CUDA_ERROR(cudaMemsetAsync(grid.data, 0, bytes, stream), "zeroing the grid");
  (grid.dtype == DType::kFloat32 ? Launch<float> : Launch<__half>)(plan, depth, features, grid,
                                                                   stream);
  return gpu::CheckLaunch("PlainPool");
}

}  // namespace bevserve::bench
