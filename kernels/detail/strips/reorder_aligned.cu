// The quicker form of reorder.cu's kernel, for inputs of which AreAlignedHalves() holds. It loads
// two or four values where that loads one.
#include <array>

#include "kernels/cuda/error.h"
#include "kernels/detail/cuda/dependent_launch.cuh"
#include "kernels/detail/strips/reorder_common.cuh"

namespace bevserve::gpu {
namespace {

// A block takes this many neighbouring strips of one band: one sector of each row of weights.
constexpr int kStrips = 16;
constexpr int kWarps = 16;
constexpr int kDepthsInFlight = 8;

// Selectors for __byte_perm: the low halves of two words, and their high halves.
constexpr unsigned kLowHalves = 0x5410;
constexpr unsigned kHighHalves = 0x7632;

// The lane's rays 4t to 4t + 3 in one column, as offsets from the start of a tensor. Rays beyond
// the image are clamped to its edge.
__device__ std::array<uint32_t, 4> OffsetsOfRays(const StripIndexer& indexer,
                                                 const Strides& strides, unsigned column) {
  const unsigned camera = blockIdx.y / indexer.bands();
  const unsigned row =
      (blockIdx.y - camera * indexer.bands()) * Strips::kRays + threadIdx.x % 4 * 4;
  std::array<uint32_t, 4> offsets;
#pragma unroll
  for (unsigned i = 0; i < 4; ++i) {
    const unsigned pixel = min(row + i, indexer.shape.height - 1) * indexer.shape.width + column;
    offsets[i] = static_cast<uint32_t>(camera * strides.camera + pixel * strides.pixel);
  }
  return offsets;
}

// From a pair of values for each of four rays, makes the four rays' first values and then their
// second.
__device__ uint4 Transpose(const std::array<uint32_t, 4>& pairs) {
  return {__byte_perm(pairs[0], pairs[1], kLowHalves), __byte_perm(pairs[2], pairs[3], kLowHalves),
          __byte_perm(pairs[0], pairs[1], kHighHalves),
          __byte_perm(pairs[2], pairs[3], kHighHalves)};
}

__device__ bool AllFinite(const std::array<uint32_t, 4>& pairs) {
  return IsFinite<__half>(pairs[0]) && IsFinite<__half>(pairs[1]) && IsFinite<__half>(pairs[2]) &&
         IsFinite<__half>(pairs[3]);
}

// A lane takes four rays of two neighbouring strips, and warps take turns at the depths.
__device__ void ReorderWeights(const ReorderArguments& a) {
  const FrustumShape& shape = a.indexer.shape;
  const unsigned column = blockIdx.x * kStrips + threadIdx.x % kWarpSize / 4 * 2;
  if (static_cast<int>(column) >= shape.width) return;
  const std::array<uint32_t, 4> rays = OffsetsOfRays(a.indexer, a.inputs.depth.strides, column);
  const auto* from = static_cast<const __half*>(a.inputs.depth.data);
  const auto plane = static_cast<uint32_t>(a.inputs.depth.strides.plane);
  uint2* left = reinterpret_cast<uint2*>(a.scratch.weights) +
                (blockIdx.y * shape.width + column) * shape.depths * 4 + threadIdx.x % 4;
  uint2* right = left + shape.depths * 4;
  bool finite = true;
  for (int first = static_cast<int>(threadIdx.x / kWarpSize); first < shape.depths;
       first += kWarps * kDepthsInFlight) {
    std::array<std::array<uint32_t, 4>, kDepthsInFlight> pairs;
#pragma unroll
    for (int k = 0; k < kDepthsInFlight && first + k * kWarps < shape.depths; ++k) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        pairs[k][i] = __ldg(
            reinterpret_cast<const uint32_t*>(from + (rays[i] + (first + k * kWarps) * plane)));
    }
#pragma unroll
    for (int k = 0; k < kDepthsInFlight && first + k * kWarps < shape.depths; ++k) {
      finite &= AllFinite(pairs[k]);
#pragma unroll
      for (uint32_t& pair : pairs[k]) pair = ZeroBelow(a.inputs.depth_threshold, pair);
      const uint4 words = Transpose(pairs[k]);
      left[(first + k * kWarps) * 4] = {words.x, words.y};
      right[(first + k * kWarps) * 4] = {words.z, words.w};
    }
  }
  FlagUnless(finite, a.flags.depth);
}

// A warp takes a strip, and each lane writes its own FeatureFragment.
__device__ void ReorderFeatures(const ReorderArguments& a, unsigned slab) {
  constexpr int kChannelsPerVector = 2;
  constexpr int kMostVectors = kWideSlab / 8 / kChannelsPerVector;
  const unsigned lane = threadIdx.x % kWarpSize;
  const unsigned column = blockIdx.x * kStrips + threadIdx.x / kWarpSize;
  if (static_cast<int>(column) >= a.indexer.shape.width) return;
  const std::array<uint32_t, 4> rays = OffsetsOfRays(a.indexer, a.inputs.features.strides, column);
  const auto* from = static_cast<const __half*>(a.inputs.features.data);
  const int vectors = a.scratch.slab_channels / 8 / kChannelsPerVector;
  std::array<std::array<uint32_t, 4>, kMostVectors> pairs;
#pragma unroll
  for (int k = 0; k < kMostVectors && k < vectors; ++k) {
    const unsigned channel =
        min(slab * a.scratch.slab_channels + ChannelOf(k * kChannelsPerVector, lane / 4),
            static_cast<unsigned>(a.inputs.channels - kChannelsPerVector));
#pragma unroll
    for (int i = 0; i < 4; ++i)
      pairs[k][i] = __ldg(reinterpret_cast<const uint32_t*>(from + (rays[i] + channel)));
  }
  const size_t strip =
      size_t{slab} * a.indexer.strips() + blockIdx.y * a.indexer.shape.width + column;
  uint4* out = a.scratch.features + strip * vectors * kWarpSize + lane;
  bool finite = true;
#pragma unroll
  for (int k = 0; k < kMostVectors && k < vectors; ++k) {
    finite &= AllFinite(pairs[k]);
    out[k * kWarpSize] = Transpose(pairs[k]);
  }
  FlagUnless(finite, a.flags.features);
}

// The blocks are numbered as ReorderInputs' are.
__global__ void __launch_bounds__(kWarps* kWarpSize, 2)
    ReorderAlignedHalves(const __grid_constant__ ReorderArguments a) {
  TriggerDependentLaunch();
  if (blockIdx.z == 0) return ReorderWeights(a);
  ReorderFeatures(a, blockIdx.z - 1);
  ClearArrivals(a.scratch, blockIdx.z - 1);
}

}  // namespace

bool AreAlignedHalves(FrustumShape shape, const EncodedView& inputs) {
  // `along` is the stride within a pair.
  const auto in_pairs = [&](const StridedView& view, int64_t along, int64_t across) {
    return view.dtype == DType::kFloat16 && along == 1 && across % 2 == 0 &&
           view.strides.camera % 2 == 0 &&
           reinterpret_cast<uintptr_t>(view.data) % sizeof(__half2) == 0 &&
           view.strides.camera >= across && view.strides.camera * shape.cameras <= UINT32_MAX;
  };
  const StridedView& depth = inputs.depth;
  const StridedView& features = inputs.features;
  return !inputs.depth_is_logits && shape.width % 2 == 0 &&
         in_pairs(depth, depth.strides.pixel, depth.strides.plane) &&
         in_pairs(features, features.strides.plane, features.strides.pixel);
}

absl::Status ReorderAlignedHalvesAsync(const ReorderArguments& arguments, cudaStream_t stream) {
  const StripIndexer& indexer = arguments.indexer;
  const dim3 grid(CeilDiv(indexer.shape.width, kStrips), indexer.shape.cameras * indexer.bands(),
                  1 + arguments.scratch.slabs);
  ReorderAlignedHalves<<<grid, kWarps * kWarpSize, 0, stream>>>(arguments);
  return CheckLaunch("ReorderAlignedHalves");
}

}  // namespace bevserve::gpu
