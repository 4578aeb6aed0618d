// The kernel before the strip pool. It copies depth and features, from any layout, into the order
// in which the pool reads them. On the way it takes the softmax, and looks for NaN and infinity.
#pragma once

#include <cstdint>

#include "kernels/detail/strips/layout.cuh"

namespace bevserve::gpu {

// With fp16 features the pool splits each weight into a high and a low fp16 value. A softmax's
// weights are first multiplied by this, so that small ones do not underflow there.
inline constexpr float kSoftmaxScale = 32768;

// The channels that one block pools: FlashOcc has 32, BEVDet 64 and BEVFusion 80. Any other number
// is padded to whole slabs, by repeating the last channel.
inline constexpr int kNarrowestSlab = 32;
inline constexpr int kNarrowSlab = 64;
inline constexpr int kWideSlab = 80;

// The arrays in the scratch memory of one PoolAsync().
struct StripScratch {
  int slab_channels;
  int slabs;
  DType weight_dtype;
  bool scaled;         // whether the weights are multiplied by kSoftmaxScale
  std::byte* weights;  // [strips,D,16]
  uint4* features;     // [slabs,strips], each in FeatureFragment's order
  // For split-K. Only the device knows how many of these a plan uses, so there is room for the
  // most.
  float* partials;     // [slabs,kMaxPartials,16,slab_channels]: each task's partial sums
  uint32_t* arrivals;  // [slabs,kMaxPartials]: at a tile's first_partial, its tasks that are done

  static StripScratch LayOut(const StripIndexer& indexer, const EncodedView& inputs, Arena& arena);
};

absl::Status ReorderAsync(const StripPlan::Storage& plan, const EncodedView& inputs,
                          const StripScratch& scratch, StripFlags flags, cudaStream_t stream);

}  // namespace bevserve::gpu
