// The backward pass. Each gradient belongs to one ray, so a warp walks a ray and gathers them, with
// no plan, no sort and no atomics:
//
//   a point's   = the gradient of its cell . the ray's feature
//   a feature's = the sum, over the ray's points, of weight x the gradient of the point's cell
#include <cuda_bf16.h>

#include <array>

#include "kernels/detail/cuda/launch.cuh"
#include "kernels/detail/cuda/pool_common.cuh"
#include "kernels/geometry/splat.h"
#include "kernels/torch/csrc/cuda_kernels.h"

namespace bevserve::training {
namespace {

using gpu::kWarpSize;
using gpu::kWholeWarp;

struct BackwardTuning {
  // A block's rays. Those one above another cross the same cells, and those side by side share the
  // sectors of the depth and of its gradient.
  static constexpr int kRows = 2;
  static constexpr int kColumns = 4;
  static constexpr int kWarps = kRows * kColumns;
  static constexpr int kThreads = kWarps * kWarpSize;
  // A team of lanes takes one point at a time. Its members take turns at the vectors of channels.
  static constexpr int kTeamSize = 4;
  // The most vectors that a lane keeps in registers. Wider features take several launches.
  static constexpr int kMaxVectors = 3;
  static constexpr int kChannelsPerRound = kTeamSize * kChannelMultiple;
};
static_assert(kWarpSize / BackwardTuning::kTeamSize == kChannelMultiple,
              "each team stores one channel of a vector");

// A reduce-scatter among N lanes that are kStride apart: the ith gets the sum of their values[i].
template <int kStride, size_t N>
__device__ float SumAcrossLanes(const std::array<float, N>& values) {
  if constexpr (N == 1) {
    return values[0];
  } else {
    constexpr int kDistance = kStride * N / 2;
    const bool upper = (threadIdx.x & kDistance) != 0;
    std::array<float, N / 2> half;
#pragma unroll
    for (size_t i = 0; i < N / 2; ++i) {
      const float given = upper ? values[i] : values[i + N / 2];
      half[i] =
          (upper ? values[i + N / 2] : values[i]) + __shfl_xor_sync(kWholeWarp, given, kDistance);
    }
    return SumAcrossLanes<kStride>(half);
  }
}

// The two values in a word. The second argument only chooses their type.
__device__ float2 PairOf(uint32_t word, __half /*type*/) {
  return __half22float2(gpu::HalvesOf(word));
}
__device__ float2 PairOf(uint32_t word, __nv_bfloat16 /*type*/) {
  return __bfloat1622float2(reinterpret_cast<const __nv_bfloat162&>(word));
}

// Half is the type that DType::kFloat16 stands for, and G that of the grid's gradient. It takes
// kVectors rounds of channels from `first_channel` on.
template <typename Half, typename G, int kVectors>
class RayWalker {
 public:
  __device__ RayWalker(const PoolJob& job, const Gradients& gradients, int first_channel,
                       int camera, int pixel)
      : job_(job),
        gradients_(gradients),
        first_channel_(first_channel),
        camera_(camera),
        pixel_(pixel),
        ray_(camera * job.shape.pixels() + pixel) {}

  // Each lane finds the cells of one depth in 32, and the teams then share out the sums.
  __device__ void Run() {
    const Ray ray = job_.rays[ray_];
    const int sample = job_.SampleOf(camera_);
    const uint32_t first_point = camera_ * job_.shape.depths * job_.shape.pixels() + pixel_;
    const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
    const auto point_at = [&](int depth) {
      return first_point + min(depth, job_.shape.depths - 1) * job_.shape.pixels();
    };
    uint32_t next_weight = LoadWeight(point_at(lane));
    if (job_.features.dtype == DType::kFloat32) {
      LoadFeature<float>();
    } else {
      LoadFeature<Half>();
    }
    for (int depth = lane; depth - lane < job_.shape.depths; depth += kWarpSize) {
      const bool exists = depth < job_.shape.depths;
      const uint32_t point = point_at(depth);
      const float weight = job_.depth.dtype == DType::kFloat32 ? __uint_as_float(next_weight)
                                                               : PairOf(next_weight, Half{}).x;
      next_weight = LoadWeight(point_at(depth + kWarpSize));
      Footprint footprint =
          exists ? FootprintAt(job_.grid, PointAt(ray, job_.depths[depth])) : Footprint{};
      if (weight < job_.depth.threshold) footprint = {};
      float gradient = exists && first_channel_ > 0 ? gradients_.depth[point] : 0;
#pragma unroll 1
      for (int corner = 0; corner < CornersOf(job_.grid.splat); ++corner) {
        const float share = footprint.ShareOf(corner);
        if (!__any_sync(kWholeWarp, share > 0)) continue;
        const int cell =
            share > 0 ? job_.ChannelsLastIndexOf(sample, footprint.CellOf(corner)) : kNoCell;
        gradient += share * AddPoints(cell, weight * share);
      }
      if (exists) gradients_.depth[point] = gradient;
    }
    StoreFeatureGradient();
  }

 private:
  static constexpr int kTeamSize = BackwardTuning::kTeamSize;
  static constexpr int kNoCell = -1;
  using Floats = std::array<float, kChannelMultiple>;

  __device__ int ChannelOf(int k) const {
    return first_channel_ +
           (k * kTeamSize + static_cast<int>(threadIdx.x) % kTeamSize) * kChannelMultiple;
  }
  __device__ bool HasVector(int k) const {
    return k + 1 < kVectors || ChannelOf(k) < job_.features.channels;
  }

  // Values are loaded as words. Given 16-bit types, the compiler would repack each at once, and so
  // wait for one load before it starts the next.
  template <typename T>
  using Words = gpu::Vector<uint32_t, kChannelMultiple * sizeof(T) / sizeof(uint32_t)>;

  // One of the lane's vectors, from an array [rows,channels]; zeros if there is no such row or
  // vector.
  template <typename T>
  __device__ Words<T> Load(const void* array, int row, int k) const {
    if (row == kNoCell || !HasVector(k)) return {};
    return *reinterpret_cast<const Words<T>*>(static_cast<const T*>(array) + ChannelOf(0) +
                                              int64_t{row} * job_.features.channels +
                                              k * BackwardTuning::kChannelsPerRound);
  }

  __device__ static Floats Widen(Words<float> words) {
    Floats floats;
#pragma unroll
    for (int i = 0; i < kChannelMultiple; ++i) floats[i] = __uint_as_float(words.values[i]);
    return floats;
  }

  __device__ static Floats Widen(Words<Half> words) {
    Floats floats;
#pragma unroll
    for (int i = 0; i < kChannelMultiple; i += 2) {
      const float2 pair = PairOf(words.values[i / 2], Half{});
      floats[i] = pair.x;
      floats[i + 1] = pair.y;
    }
    return floats;
  }

  template <typename T>
  __device__ void LoadFeature() {
    std::array<Words<T>, kVectors> words;
#pragma unroll
    for (int k = 0; k < kVectors; ++k) words[k] = Load<T>(job_.features.data, ray_, k);
#pragma unroll
    for (int k = 0; k < kVectors; ++k) feature_[k] = Widen(words[k]);
  }

  __device__ uint32_t LoadWeight(uint32_t point) const {
    return job_.depth.dtype == DType::kFloat32
               ? static_cast<const uint32_t*>(job_.depth.data)[point]
               : static_cast<const uint16_t*>(job_.depth.data)[point];
  }

  // A team takes each of its members' points in turn, and adds it to the feature's gradient. Each
  // lane gets back the dot product for its own point.
  __device__ float AddPoints(int own_cell, float own_weight) {
    std::array<float, kTeamSize> dots{};
#pragma unroll
    for (int member = 0; member < kTeamSize; ++member) {
      const int cell = __shfl_sync(kWholeWarp, own_cell, member, kTeamSize);
      const float shared_weight = __shfl_sync(kWholeWarp, own_weight, member, kTeamSize);
      const float weight = cell == kNoCell ? 0 : shared_weight;
#pragma unroll
      for (int k = 0; k < kVectors; ++k) {
        const Floats upstream = Widen(Load<G>(gradients_.grid, cell, k));
#pragma unroll
        for (int i = 0; i < kChannelMultiple; ++i) {
          dots[member] = fmaf(upstream[i], feature_[k][i], dots[member]);
          sums_[k][i] = fmaf(upstream[i], weight, sums_[k][i]);
        }
      }
    }
    const float dot = SumAcrossLanes<1>(dots);
    return own_cell == kNoCell ? 0 : dot;
  }

  __device__ void StoreFeatureGradient() const {
#pragma unroll
    for (int k = 0; k < kVectors; ++k) {
      const float sum = SumAcrossLanes<kTeamSize>(sums_[k]);
      if (!HasVector(k)) continue;
      const int64_t index = int64_t{ray_} * job_.features.channels + ChannelOf(k) +
                            threadIdx.x % kWarpSize / kTeamSize;
      if (job_.features.dtype == DType::kFloat32) {
        static_cast<float*>(gradients_.features)[index] = sum;
      } else {
        static_cast<Half*>(gradients_.features)[index] = static_cast<Half>(sum);
      }
    }
  }

  const PoolJob& job_;
  const Gradients& gradients_;
  int first_channel_;
  int camera_;
  int pixel_;
  int ray_;
  std::array<Floats, kVectors> feature_{};
  std::array<Floats, kVectors> sums_{};
};

// blockIdx.z is the camera.
template <typename Walker>
__global__ void __launch_bounds__(BackwardTuning::kThreads, 2)
    Backward(const __grid_constant__ PoolJob job, const __grid_constant__ Gradients gradients,
             int first_channel) {
  const FrustumShape& shape = job.shape;
  const unsigned warp = threadIdx.x / kWarpSize;
  const auto column =
      static_cast<int>(blockIdx.x * BackwardTuning::kColumns + warp % BackwardTuning::kColumns);
  const auto row =
      static_cast<int>(blockIdx.y * BackwardTuning::kRows + warp / BackwardTuning::kColumns);
  if (column >= shape.width || row >= shape.height) return;
  Walker(job, gradients, first_channel, static_cast<int>(blockIdx.z), row * shape.width + column)
      .Run();
}

template <typename Half, typename G>
cudaError_t Launch(const PoolJob& job, const Gradients& gradients, cudaStream_t stream) {
  constexpr int kPerRound = BackwardTuning::kChannelsPerRound;
  constexpr int kMaxVectors = BackwardTuning::kMaxVectors;
  const std::array<void (*)(PoolJob, Gradients, int), kMaxVectors> kernels{
      Backward<RayWalker<Half, G, 1>>, Backward<RayWalker<Half, G, 2>>,
      Backward<RayWalker<Half, G, 3>>};
  const dim3 blocks(gpu::CeilDiv(job.shape.width, int{BackwardTuning::kColumns}),
                    gpu::CeilDiv(job.shape.height, int{BackwardTuning::kRows}), job.shape.cameras);
  for (int first = 0; first < job.features.channels; first += kMaxVectors * kPerRound) {
    const int vectors =
        std::min(gpu::CeilDiv(job.features.channels - first, kPerRound), kMaxVectors);
    kernels[vectors - 1]<<<blocks, BackwardTuning::kThreads, 0, stream>>>(job, gradients, first);
  }
  return cudaGetLastError();
}

template <typename Half>
auto LauncherFor(DType grid) {
  return grid == DType::kFloat32 ? Launch<Half, float> : Launch<Half, Half>;
}

}  // namespace

cudaError_t BackwardAsync(const PoolJob& job, const Gradients& gradients, cudaStream_t stream) {
  const DType grid = gradients.grid_dtype;
  return (job.halves_are_bf16 ? LauncherFor<__nv_bfloat16>(grid) : LauncherFor<__half>(grid))(
      job, gradients, stream);
}

}  // namespace bevserve::training
