// What the two reordering kernels share.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/detail/strips/reorder.cuh"
#include "kernels/detail/strips/tensor_core.cuh"

namespace bevserve::gpu {

struct ReorderArguments {
  StripIndexer indexer;
  EncodedView inputs;
  StripScratch scratch;
  StripFlags flags;
};

__device__ inline void FlagUnless(bool finite, int32_t* flag) {
  if (!finite && flag != nullptr) *flag = 1;
}

// Whether a word's one fp32 value is finite, or both its fp16 values.
template <typename T>
__device__ bool IsFinite(uint32_t word) {
  // Only an exponent of all ones carries into the sign bit when 1 is added to it.
  constexpr uint32_t kExponents = 0x7C007C00;
  constexpr uint32_t kExponentOnes = 0x04000400;
  constexpr uint32_t kSigns = 0x80008000;
  if constexpr (sizeof(T) == 2) return (((word & kExponents) + kExponentOnes) & kSigns) == 0;
  return isfinite(__uint_as_float(word));
}

// Sets each of a word's two fp16 weights to 0 if it is under the threshold.
__device__ inline uint32_t ZeroBelow(float threshold, uint32_t word) {
  // Rounding the threshold up to fp16 changes no comparison.
  return word & ~__hlt2_mask(HalvesOf(word), __half2half2(__float2half_ru(threshold)));
}

// One block clears all of a slab's split-K counters. That is one store for each thread, which is
// less work than reading how many the plan uses.
__device__ inline void ClearArrivals(const StripScratch& scratch, unsigned slab) {
  if (blockIdx.x + blockIdx.y != 0) return;
  for (unsigned i = threadIdx.x; i < Strips::kMaxPartials; i += blockDim.x)
    scratch.arrivals[slab * Strips::kMaxPartials + i] = 0;
}

// Whether the inputs are fp16 weights, [N,D,H,W], and fp16 features with channels last, as clients
// send them, and are so aligned that several values can be loaded at once.
bool AreAlignedHalves(FrustumShape shape, const EncodedView& inputs);
absl::Status ReorderAlignedHalvesAsync(const ReorderArguments& arguments, cudaStream_t stream);

}  // namespace bevserve::gpu
