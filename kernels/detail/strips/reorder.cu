#include "kernels/detail/strips/reorder.cuh"

#include <cmath>

#include "kernels/cuda/error.h"
#include "kernels/detail/cuda/dependent_launch.cuh"
#include "kernels/detail/cuda/pool_common.cuh"
#include "kernels/detail/strips/reorder_common.cuh"
#include "kernels/detail/strips/tensor_core.cuh"

namespace bevserve::gpu {
namespace {

struct ReorderTuning {
  // A block takes this many neighbouring strips of one band, and a thread four rays of one strip.
  static constexpr int kStrips = 8;
  static constexpr int kWarps = 16;
  static constexpr int kThreads = kWarps * kWarpSize;
  // A block keeps 128 depths in registers. A softmax over more reads its logits in each pass.
  static constexpr int kDepthsPerThread = 128 / kWarps;
};

// Reads rays 4t to 4t + 3 of one of the block's strips, from a tensor of T.
template <typename T>
class RayQuad {
 public:
  __device__ RayQuad(const StripIndexer& indexer, const StridedView& view, unsigned column,
                     unsigned t) {
    const FrustumShape& shape = indexer.shape;
    column += blockIdx.x * ReorderTuning::kStrips;
    const unsigned camera = blockIdx.y / indexer.bands();
    const unsigned row = (blockIdx.y - camera * indexer.bands()) * Strips::kRays + 4 * t;
    exists = static_cast<int>(column) < shape.width;
    strip = blockIdx.y * shape.width + column;
    // Rays beyond the image are clamped to its edge, so that loads need no bounds check.
    const T* data = static_cast<const T*>(view.data) + camera * view.strides.camera;
#pragma unroll
    for (unsigned i = 0; i < 4; ++i) {
      first_plane_[i] =
          data + (min(row + i, shape.height - 1) * shape.width + min(column, shape.width - 1)) *
                     view.strides.pixel;
    }
    plane_stride_ = static_cast<uint32_t>(view.strides.plane);
  }

  // Returns each value's bits in a register of its own. Given __half, the compiler would merge
  // pairs at once, and so stall on each load.
  __device__ std::array<uint32_t, 4> Load(uint32_t plane) const {
    using Bits = std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>;
    std::array<uint32_t, 4> bits;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      bits[i] =
          __ldg(reinterpret_cast<const Bits*>(first_plane_[i]) + uint64_t{plane} * plane_stride_);
    return bits;
  }

  __device__ static float ToFloat(uint32_t bits) {
    return sizeof(T) == 2 ? __half2float(__ushort_as_half(bits)) : __uint_as_float(bits);
  }

  bool exists;  // false if the strip is beyond the image's right edge
  uint32_t strip;

 private:
  std::array<const T*, 4> first_plane_;
  uint32_t plane_stride_;
};

// Writes one slab of the block's strips in FeatureFragment's order. tensor_core.cuh explains g.
template <typename T>
__device__ void ReorderFeatures(const ReorderArguments& a, unsigned slab) {
  constexpr int kChannelsPerVector = 16 / sizeof(T) / 4;  // 16 bytes, for four rays
  constexpr int kVectorsPerThread =
      CeilDiv(kWideSlab / kChannelsPerVector, int{ReorderTuning::kWarps});
  const unsigned lane = threadIdx.x % kWarpSize;
  const unsigned warp = threadIdx.x / kWarpSize;
  const unsigned vectors = a.scratch.slab_channels / 8 / kChannelsPerVector;
  // Lanes run along whichever axis is contiguous.
  const bool planar = a.inputs.features.strides.pixel == 1;
  const unsigned g = planar ? warp % 8 : lane / 4;
  const RayQuad<T> quad(a.indexer, a.inputs.features, planar ? lane / 4 : warp % 8, lane % 4);
  if (!quad.exists) return;
  const auto vector = [&](int k) { return k * (ReorderTuning::kWarps / 8) + warp / 8; };
  const auto channel = [&](int k, int i) {
    return static_cast<int>(slab * a.scratch.slab_channels +
                            ChannelOf(vector(k) * kChannelsPerVector + i, g));
  };
  std::array<std::array<std::array<uint32_t, 4>, kChannelsPerVector>, kVectorsPerThread> bits;
#pragma unroll
  for (int k = 0; k < kVectorsPerThread; ++k) {
#pragma unroll
    for (int i = 0; i < kChannelsPerVector; ++i) {
      bits[k][i] = quad.Load(min(channel(k, i), a.inputs.channels - 1));
    }
  }
  uint4* out =
      a.scratch.features + (size_t{slab} * a.indexer.strips() + quad.strip) * vectors * kWarpSize;
  bool finite = true;
#pragma unroll
  for (int k = 0; k < kVectorsPerThread; ++k) {
    if (vector(k) >= vectors) break;
    const auto& first = bits[k].front();
    const auto& last = bits[k].back();
    const uint4 words = sizeof(T) == 4 ? uint4{first[0], first[1], first[2], first[3]}
                                       : uint4{first[0] | first[1] << 16, first[2] | first[3] << 16,
                                               last[0] | last[1] << 16, last[2] | last[3] << 16};
    finite &= IsFinite<T>(words.x) && IsFinite<T>(words.y) && IsFinite<T>(words.z) &&
              IsFinite<T>(words.w);
    out[vector(k) * kWarpSize + g * 4 + lane % 4] = words;
  }
  FlagUnless(finite, a.flags.features);
}

// Writes the weights of the block's strips as [strips,D,16], taking the softmax if kLogits. All
// warps have the same rays, and each has its own depths.
template <typename T, bool kLogits>
class DepthReorderer {
 public:
  __device__ explicit DepthReorderer(const ReorderArguments& a)
      : a_(a),
        lane_(threadIdx.x % kWarpSize),
        warp_(threadIdx.x / kWarpSize),
        quad_(a.indexer, a.inputs.depth, lane_ / 4, lane_ % 4),
        depths_(a.indexer.shape.depths),
        depths_per_warp_(
            min(CeilDiv(depths_, int{ReorderTuning::kWarps}), ReorderTuning::kDepthsPerThread)),
        depths_per_pass_(depths_per_warp_ * ReorderTuning::kWarps) {}

  __device__ void Run() {
    const float threshold = a_.inputs.depth_threshold * (a_.scratch.scaled ? kSoftmaxScale : 1);
    Floats maxima{};
    Floats factors{};
    if constexpr (kLogits) FindSoftmaxTerms(maxima, factors);
    bool finite = true;
    for (int first = warp_ * depths_per_warp_; first < depths_; first += depths_per_pass_) {
      if (!kLogits || depths_per_pass_ < depths_) Load(first);
      const uint32_t point = (quad_.strip * depths_ + first) * Strips::kRays + lane_ % 4 * 4;
      if (!quad_.exists) return;
#pragma unroll
      for (int k = 0; k < ReorderTuning::kDepthsPerThread; ++k) {
        if (k >= depths_per_warp_ || first + k >= depths_) break;
        const auto& bits = bits_[k];
        if (!kLogits && sizeof(T) == 2 && a_.scratch.weight_dtype == DType::kFloat16) {
          uint2 words{bits[0] | bits[1] << 16, bits[2] | bits[3] << 16};
          finite &= IsFinite<T>(words.x) && IsFinite<T>(words.y);
          words = {ZeroBelow(a_.inputs.depth_threshold, words.x),
                   ZeroBelow(a_.inputs.depth_threshold, words.y)};
          *reinterpret_cast<uint2*>(reinterpret_cast<T*>(a_.scratch.weights) + point +
                                    k * Strips::kRays) = words;
          continue;
        }
        Vector<float, 4> weights;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float value = RayQuad<T>::ToFloat(bits[i]);
          weights.values[i] = kLogits ? __expf(value - maxima[i]) * factors[i] : value;
          finite &= isfinite(weights.values[i]);
          if (weights.values[i] < threshold) weights.values[i] = 0;
        }
        *reinterpret_cast<Vector<float, 4>*>(reinterpret_cast<float*>(a_.scratch.weights) + point +
                                             k * Strips::kRays) = weights;
      }
    }
    FlagUnless(finite, a_.flags.depth);
  }

 private:
  using Floats = std::array<float, 4>;

  __device__ void Load(int first) {
#pragma unroll
    for (int k = 0; k < ReorderTuning::kDepthsPerThread; ++k) {
      if (k < depths_per_warp_ && first + k < depths_) bits_[k] = quad_.Load(first + k);
    }
  }

  // A block-wide reduction of term(value, i) over all depths, for each of the thread's rays i, in a
  // fixed order. Without `load`, it uses the values that are already in registers.
  template <typename Term, typename Combine>
  __device__ Floats Reduce(bool load, float start, Term term, Combine combine) {
    __shared__ std::array<std::array<float, 4 * kWarpSize>, ReorderTuning::kWarps + 1> shared;
    Floats result{start, start, start, start};
    for (int first = warp_ * depths_per_warp_; first < depths_; first += depths_per_pass_) {
      if (load) Load(first);
#pragma unroll
      for (int k = 0; k < ReorderTuning::kDepthsPerThread; ++k) {
        if (k >= depths_per_warp_ || first + k >= depths_) break;
#pragma unroll
        for (int i = 0; i < 4; ++i)
          result[i] = combine(result[i], term(RayQuad<T>::ToFloat(bits_[k][i]), i));
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) shared[warp_][i * kWarpSize + lane_] = result[i];
    __syncthreads();
    if (threadIdx.x < 4 * kWarpSize) {
      float all = start;
#pragma unroll
      for (int warp = 0; warp < ReorderTuning::kWarps; ++warp)
        all = combine(all, shared[warp][threadIdx.x]);
      shared.back()[threadIdx.x] = all;
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 4; ++i) result[i] = shared.back()[i * kWarpSize + lane_];
    return result;
  }

  // A weight is then exp(logit - maxima[i]) * factors[i].
  __device__ void FindSoftmaxTerms(Floats& maxima, Floats& factors) {
    maxima = Reduce(
        true, -INFINITY, [](float logit, int) { return logit; },
        [](float a, float b) { return fmaxf(a, b); });
    factors = Reduce(
        depths_per_pass_ < depths_, 0,
        [&](float logit, int i) { return __expf(logit - maxima[i]); },
        [](float a, float b) { return a + b; });
#pragma unroll
    for (float& factor : factors)
      factor = __fdividef(a_.scratch.scaled ? kSoftmaxScale : 1.0F, factor);
  }

  const ReorderArguments& a_;
  unsigned lane_;
  int warp_;
  RayQuad<T> quad_;
  int depths_;
  int depths_per_warp_;  // in one pass
  int depths_per_pass_;  // of the whole block
  std::array<std::array<uint32_t, 4>, ReorderTuning::kDepthsPerThread> bits_;
};

// blockIdx.x counts groups of strips along a band, and blockIdx.y the bands of all cameras.
// blockIdx.z is 0 for the depth, and 1 + s for slab s of the features.
template <typename Depth, bool kLogits, typename Feature>
__global__ void __launch_bounds__(ReorderTuning::kThreads, 2)
    ReorderInputs(const __grid_constant__ ReorderArguments a) {
  TriggerDependentLaunch();
  if (blockIdx.z == 0) return DepthReorderer<Depth, kLogits>(a).Run();
  const unsigned slab = blockIdx.z - 1;
  ReorderFeatures<Feature>(a, slab);
  ClearArrivals(a.scratch, slab);
}

template <typename Depth, bool kLogits>
auto KernelFor(DType features) {
  return features == DType::kFloat16 ? ReorderInputs<Depth, kLogits, __half>
                                     : ReorderInputs<Depth, kLogits, float>;
}

template <typename Depth>
auto KernelFor(const EncodedView& inputs) {
  return inputs.depth_is_logits ? KernelFor<Depth, true>(inputs.features.dtype)
                                : KernelFor<Depth, false>(inputs.features.dtype);
}

}  // namespace

StripScratch StripScratch::LayOut(const StripIndexer& indexer, const EncodedView& inputs,
                                  Arena& arena) {
  const bool halves = inputs.features.dtype == DType::kFloat16;
  StripScratch scratch{};
  scratch.slabs = CeilDiv(inputs.channels, kWideSlab);
  scratch.slab_channels = inputs.channels <= kNarrowSlab * scratch.slabs ? kNarrowSlab : kWideSlab;
  if (inputs.channels <= kNarrowestSlab) scratch.slab_channels = kNarrowestSlab;
  scratch.weight_dtype = halves && !inputs.depth_is_logits ? inputs.depth.dtype : DType::kFloat32;
  scratch.scaled = halves && inputs.depth_is_logits;
  const int64_t channels = int64_t{scratch.slabs} * scratch.slab_channels;
  arena.Take(scratch.weights, indexer.points() * SizeOf(scratch.weight_dtype));
  // A uint4 holds one byte for each of a strip's 16 rays.
  arena.Take(scratch.features, channels * indexer.strips() * SizeOf(inputs.features.dtype));
  arena.Take(scratch.arrivals, int64_t{scratch.slabs} * Strips::kMaxPartials);
  arena.Take(scratch.partials, channels * Strips::kMaxPartials * Strips::kTileCells);
  return scratch;
}

absl::Status ReorderAsync(const StripPlan::Storage& plan, const EncodedView& inputs,
                          const StripScratch& scratch, StripFlags flags, cudaStream_t stream) {
  const StripIndexer& indexer = plan.indexer;
  const ReorderArguments arguments{indexer, inputs, scratch, flags};
  if (AreAlignedHalves(indexer.shape, inputs)) return ReorderAlignedHalvesAsync(arguments, stream);
  const dim3 grid(CeilDiv(indexer.shape.width, int{ReorderTuning::kStrips}),
                  indexer.shape.cameras * indexer.bands(), 1 + scratch.slabs);
  const auto kernel =
      inputs.depth.dtype == DType::kFloat16 ? KernelFor<__half>(inputs) : KernelFor<float>(inputs);
  kernel<<<grid, ReorderTuning::kThreads, 0, stream>>>(arguments);
  return CheckLaunch("ReorderInputs");
}

}  // namespace bevserve::gpu
