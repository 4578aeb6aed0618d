#include "kernels/cuda/planar.h"

#include <array>
#include <cmath>

#include "kernels/cuda/error.h"
#include "kernels/cuda/launch.cuh"

namespace bevserve::gpu {
namespace {

// In both kernels a block is kWarps warps over kWarpSize pixels of the camera blockIdx.z.
constexpr int kWarps = kBlockSize / kWarpSize;

// Combines a value from each warp, in order, for each pixel.
template <typename Combine>
__device__ float AcrossWarps(float value, Combine combine) {
  __shared__ std::array<std::array<float, kWarpSize>, kWarps> values;
  values[threadIdx.y][threadIdx.x] = value;
  __syncthreads();
  float result = values[0][threadIdx.x];
  for (int warp = 1; warp < kWarps; ++warp) result = combine(result, values[warp][threadIdx.x]);
  __syncthreads();
  return result;
}

__global__ void Softmax(const void* logits, DType dtype, PlanarShape shape, float* out) {
  const int64_t pixel = GlobalThread();
  const int64_t start = int64_t{blockIdx.z} * shape.planes * shape.pixels + pixel;
  const auto for_each_logit = [&](auto visit) {
    if (pixel >= shape.pixels) return;
    for (int64_t plane = threadIdx.y; plane < shape.planes; plane += kWarps) {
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

template <typename Bits>
__global__ void Transpose(const Bits* source, PlanarShape shape, Bits* out) {
  __shared__ std::array<std::array<Bits, kWarpSize + 1>, kWarpSize> tile;
  const int64_t camera = int64_t{blockIdx.z} * shape.planes * shape.pixels;
  const int64_t pixel = int64_t{blockIdx.x} * kWarpSize;
  const int64_t plane = int64_t{blockIdx.y} * kWarpSize;
  const int64_t lane = threadIdx.x;
  for (int64_t i = threadIdx.y; i < kWarpSize; i += kWarps) {
    if (plane + i < shape.planes && pixel + lane < shape.pixels) {
      tile[i][lane] = source[camera + (plane + i) * shape.pixels + pixel + lane];
    }
  }
  __syncthreads();
  for (int64_t i = threadIdx.y; i < kWarpSize; i += kWarps) {
    if (pixel + i < shape.pixels && plane + lane < shape.planes) {
      out[camera + (pixel + i) * shape.planes + plane + lane] = tile[lane][i];
    }
  }
}

template <typename Bits>
absl::Status LaunchTranspose(const void* source, PlanarShape shape, void* out,
                             cudaStream_t stream) {
  const dim3 grid(CeilDiv(shape.pixels, kWarpSize), CeilDiv(shape.planes, kWarpSize),
                  shape.cameras);
  Transpose<<<grid, dim3(kWarpSize, kWarps), 0, stream>>>(static_cast<const Bits*>(source), shape,
                                                          static_cast<Bits*>(out));
  return CheckLaunch("Transpose");
}

}  // namespace

absl::Status SoftmaxAsync(const void* logits, DType dtype, PlanarShape shape, float* out,
                          cudaStream_t stream) {
  const dim3 grid(CeilDiv(shape.pixels, kWarpSize), 1, shape.cameras);
  Softmax<<<grid, dim3(kWarpSize, kWarps), 0, stream>>>(logits, dtype, shape, out);
  return CheckLaunch("Softmax");
}

absl::Status ToChannelsLastAsync(const void* source, DType dtype, PlanarShape shape, void* out,
                                 cudaStream_t stream) {
  return dtype == DType::kFloat32 ? LaunchTranspose<uint32_t>(source, shape, out, stream)
                                  : LaunchTranspose<uint16_t>(source, shape, out, stream);
}

}  // namespace bevserve::gpu
