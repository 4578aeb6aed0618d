#include "kernels/detail/planar/cuda.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/cuda/error.h"
#include "kernels/detail/cuda/launch.cuh"

namespace bevserve::gpu {
namespace {

// In Softmax and Extract, a block has kTileWarps warps and takes 32 pixels of camera blockIdx.z.
constexpr int kTileWarps = kBlockSize / kWarpSize;

// Reduces `value` over the block's warps, in a fixed order, separately for each lane.
template <typename Combine>
__device__ float AcrossWarps(float value, Combine combine) {
  __shared__ std::array<std::array<float, kWarpSize>, kTileWarps> values;
  values[threadIdx.y][threadIdx.x] = value;
  __syncthreads();
  float result = values[0][threadIdx.x];
  for (int warp = 1; warp < kTileWarps; ++warp) result = combine(result, values[warp][threadIdx.x]);
  __syncthreads();
  return result;
}

__global__ void Softmax(const void* logits, DType dtype, PlanarShape shape, float* out) {
  const int64_t pixel = GlobalThread();
  const int64_t start = int64_t{blockIdx.z} * shape.planes * shape.pixels + pixel;
  const auto for_each_logit = [&](auto visit) {
    if (pixel >= shape.pixels) return;
    for (int64_t plane = threadIdx.y; plane < shape.planes; plane += kTileWarps) {
      const int64_t index = start + plane * shape.pixels;
      visit(LoadAsFloat(logits, dtype, index), index);
    }
  };
  float peak = -INFINITY;
  for_each_logit([&](float logit, int64_t) { peak = fmaxf(peak, logit); });
  peak = AcrossWarps(peak, [](float a, float b) { return fmaxf(a, b); });
  float total = 0;
  for_each_logit([&](float logit, int64_t) { total += expf(logit - peak); });
  total = AcrossWarps(total, [](float a, float b) { return a + b; });
  for_each_logit([&](float logit, int64_t index) { out[index] = expf(logit - peak) / total; });
}

// Goes through a tile in shared memory, so that lanes run along whichever axis is contiguous, both
// as they read and as they write.
template <typename Bits>
__global__ void Extract(const Bits* source, Strides from, PlanarShape shape, Bits* out,
                        Strides to) {
  __shared__ std::array<std::array<Bits, kWarpSize + 1>, kWarpSize> tile;
  const auto for_each = [&](Strides strides, auto visit) {
    for (unsigned i = threadIdx.y; i < kWarpSize; i += kTileWarps) {
      const unsigned row = strides.pixel == 1 ? i : threadIdx.x;
      const unsigned column = strides.pixel == 1 ? threadIdx.x : i;
      const int64_t plane = int64_t{blockIdx.y} * kWarpSize + row;
      const int64_t pixel = int64_t{blockIdx.x} * kWarpSize + column;
      if (plane >= shape.planes || pixel >= shape.pixels) continue;
      visit(tile[row][column],
            blockIdx.z * strides.camera + plane * strides.plane + pixel * strides.pixel);
    }
  };
  for_each(from, [&](Bits& held, int64_t index) { held = source[index]; });
  __syncthreads();
  for_each(to, [&](Bits held, int64_t index) { out[index] = held; });
}

template <typename Bits>
absl::Status LaunchExtract(StridedView source, PlanarShape shape, Layout layout, void* out,
                           cudaStream_t stream) {
  const dim3 grid(CeilDiv(shape.pixels, kWarpSize), CeilDiv(shape.planes, kWarpSize),
                  shape.cameras);
  Extract<<<grid, dim3(kWarpSize, kTileWarps), 0, stream>>>(
      static_cast<const Bits*>(source.data), source.strides, shape, static_cast<Bits*>(out),
      StridesOf(shape, layout));
  return CheckLaunch("Extract");
}

constexpr int kValuesChecked = 8;  // by each thread

__global__ void FlagNonFinite(const void* data, DType dtype, int64_t count, int32_t* flag) {
  const int64_t first = int64_t{blockIdx.x} * kBlockSize * kValuesChecked + threadIdx.x;
  bool finite = true;
#pragma unroll
  for (int i = 0; i < kValuesChecked; ++i) {
    finite &= isfinite(LoadAsFloat(data, dtype, std::min(first + i * kBlockSize, count - 1)));
  }
  if (!__all_sync(kWholeWarp, finite) && threadIdx.x % kWarpSize == 0) *flag = 1;
}

}  // namespace

absl::Status FlagNonFiniteAsync(const void* data, DType dtype, int64_t count, int32_t* flag,
                                cudaStream_t stream) {
  const unsigned blocks = BlocksFor(CeilDiv<int64_t>(count, kValuesChecked));
  FlagNonFinite<<<blocks, kBlockSize, 0, stream>>>(data, dtype, count, flag);
  return CheckLaunch("FlagNonFinite");
}

absl::Status SoftmaxAsync(const void* logits, DType dtype, PlanarShape shape, float* out,
                          cudaStream_t stream) {
  const dim3 grid(CeilDiv(shape.pixels, kWarpSize), 1, shape.cameras);
  Softmax<<<grid, dim3(kWarpSize, kTileWarps), 0, stream>>>(logits, dtype, shape, out);
  return CheckLaunch("Softmax");
}

absl::Status ExtractAsync(StridedView source, PlanarShape shape, Layout layout, void* out,
                          cudaStream_t stream) {
  return source.dtype == DType::kFloat32
             ? LaunchExtract<uint32_t>(source, shape, layout, out, stream)
             : LaunchExtract<uint16_t>(source, shape, layout, out, stream);
}

}  // namespace bevserve::gpu
