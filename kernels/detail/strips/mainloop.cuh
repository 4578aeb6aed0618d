// The strip pool's mainloop, in which a warp sums its piece. For each crossing it builds
// weights[16 cells, 16 rays] in registers, by adding each point's weight to the cell that its label
// names, and then multiplies that by the strip's features.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "kernels/detail/strips/reorder.cuh"
#include "kernels/detail/strips/step_ring.cuh"
#include "kernels/detail/strips/tensor_core.cuh"

namespace bevserve::gpu {

struct StripPoolArguments {
  StripIndexer indexer;
  const uint16_t* labels;
  const Crossing* crossings;
  const TileSchedule* tiles;
  const Piece* pieces;
  const uint32_t* task_count;
  StripScratch scratch;
  int channels;
  GridView grid;
  PoolFlags* flags;
  bool thresholded;  // and so a weight of 0 stands for a point that is left out
};

// T is the type of the features, and Weight that of the reordered weights. kScaled says that those
// were multiplied by kSoftmaxScale.
template <typename T, typename Weight, bool kScaled, int kSlabChannels>
class StripMainloop {
  using Ring = StepRing<Weight>;

 public:
  static constexpr int kChannels = kSlabChannels;
  static constexpr int kSharedBytesPerWarp = sizeof(typename Ring::Memory);

  // `shared` is the warp's own. Between calls of Sum(), it may be used for something else.
  __device__ StripMainloop(const StripPoolArguments& a, void* shared)
      : a_(a),
        ring_(a.labels, a.scratch.weights, *static_cast<typename Ring::Memory*>(shared)),
        own_features_(KeepGlobalPointer(FeaturesOf(a, 0) + threadIdx.x % kWarpSize)),
        own_cell_(KeepInRegister(threadIdx.x % kWarpSize / 4 * kBothHalves)) {}

  // Returns the lane's Crossing, as words, from the first chunk of [first, end). Lanes beyond the
  // end get some other one: choosing zeros here would wait for the load, which is a prefetch.
  __device__ static uint2 LoadChunk(const StripPoolArguments& a, uint32_t first, uint32_t end) {
    return __ldg(reinterpret_cast<const uint2*>(a.crossings) +
                 min(first + threadIdx.x % kWarpSize, max(end, 1U) - 1));
  }

  // Sums the crossings [first, end), whose first chunk has been loaded.
  __device__ TileAccumulator<kChannels> Sum(uint32_t first, uint32_t end, uint2 chunk) {
    TileAccumulator<kChannels> sums;
    while (first < end) {
#pragma unroll 1
      for (ring_.Start(chunk, end - first); !ring_.done(); ring_.Advance()) AddTurn(sums);
      Ring::Drain();
      first += Ring::kChunkSize;
      if (first >= end) break;
      chunk = LoadChunk(a_, first, end);
    }
    if constexpr (kScaled) sums.Scale(1 / kSoftmaxScale);
    return sums;
  }

  // The slow path, for one channel of one cell. In a matrix product, a feature that is NaN or
  // infinite spoils all 16 cells, since 0 times it is NaN. Here it reaches only the cells that its
  // ray hits, and a weight may be beyond fp16's range.
  __device__ static float SumTermByTerm(const StripPoolArguments& a, const TileSchedule& tile,
                                        unsigned cell, unsigned channel) {
    float sum = 0;
    for (uint32_t i = tile.first; i < tile.end && !isnan(sum); ++i) {
      const Crossing crossing = a.crossings[i];
      const uint32_t first = crossing.first_step * Strips::kRays;
#pragma unroll 1
      for (uint32_t point = first; point < first + crossing.steps * Strips::kRays; ++point) {
        if (a.labels[point] != crossing.first_label + cell) continue;
        const float weight = reinterpret_cast<const Weight*>(a.scratch.weights)[point];
        if (a.thresholded && weight == 0) continue;
        sum = fmaf(weight,
                   Features::LoadOne(FeaturesOf(a, crossing.strip), channel, point % Strips::kRays),
                   sum);
      }
    }
    return kScaled ? sum / kSoftmaxScale : sum;
  }

 private:
  using Features = FeatureFragment<T, kChannels>;

  // A 16-bit value times this is that value in both halves of a word.
  static constexpr uint32_t kBothHalves = 0x10001;

  __device__ static float4 Widen(float4 floats) { return floats; }
  __device__ static float4 Widen(uint2 halves) {
    const float2 low = __half22float2(HalvesOf(halves.x));
    const float2 high = __half22float2(HalvesOf(halves.y));
    return {low.x, low.y, high.x, high.y};
  }

  // Adds `low` to `low_sum` if the low halves of `labels` and `wanted` are equal, and likewise for
  // the high halves. One setp.f16x2 makes both predicates, and no intrinsic gives it.
  __device__ static void AddIfEqual(uint32_t labels, uint32_t wanted, float low, float high,
                                    float& low_sum, float& high_sum) {
    asm("{ .reg .pred p, q; setp.eq.f16x2 p|q, %2, %3; @p add.rn.f32 %0, %0, %4; "
        "@q add.rn.f32 %1, %1, %5; }"
        : "+f"(low_sum), "+f"(high_sum)
        : "r"(labels), "r"(wanted), "f"(low), "f"(high));
  }

  __device__ static const uint4* FeaturesOf(const StripPoolArguments& a, uint32_t strip) {
    return a.scratch.features +
           (blockIdx.y * a.indexer.strips() + strip) * (Features::kVectors * kWarpSize);
  }

  // Calls add(step, labels, weights) for the turn's steps, two at a time so that their loads
  // overlap.
  template <typename Add>
  __device__ void ForEachStep(Add add) const {
#pragma unroll
    for (int step = 0; step < Ring::kStepsPerTurn; step += 2) {
      if (step > 0 && !ring_.turn().HasMoreStepsThan(step)) break;
      add(step, ring_.labels(step), ring_.weights(step));
      add(step + 1, ring_.labels(step + 1), ring_.weights(step + 1));
    }
  }

  // Whether a threshold has left the turn nothing to multiply.
  template <typename Fragment>
  __device__ bool AllLeftOut(const Fragment& weights) const {
    if (!a_.thresholded) return false;
    bool zeros = true;
#pragma unroll
    for (const auto weight : weights) zeros &= weight == 0;
    return __all_sync(kWholeWarp, zeros);
  }

  // For fp16 weights, where no ray has more than kRun points in one cell. Steps that are kRun apart
  // then never meet, so each of kRun operands takes its weights as they are: selecting them takes
  // half of the instructions that adding them in fp32 does.
  template <int kRun>
  __device__ void AddSelected(const std::array<uint32_t, 2>& wanted, const Features& features,
                              TileAccumulator<kChannels>& sums) const {
    std::array<HalfWeightFragment, kRun> operands{};
    ForEachStep([&](int step, uint2 labels, uint2 weights) {
      HalfWeightFragment& operand = operands[step % kRun];
#pragma unroll
      for (int cell_half = 0; cell_half < 2; ++cell_half) {
        operand[cell_half] |=
            weights.x & __heq2_mask(HalvesOf(labels.x), HalvesOf(wanted[cell_half]));
        operand[2 + cell_half] |=
            weights.y & __heq2_mask(HalvesOf(labels.y), HalvesOf(wanted[cell_half]));
      }
    });
    if (AllLeftOut(reinterpret_cast<const std::array<uint32_t, 4 * kRun>&>(operands))) return;
#pragma unroll
    for (const HalfWeightFragment& operand : operands) sums.AddFp16(operand, features);
  }

  // For any weights and runs.
  __device__ void AddSummed(const std::array<uint32_t, 2>& wanted, const Features& features,
                            TileAccumulator<kChannels>& sums) const {
    WeightFragment operand{};
    ForEachStep([&](int /*step*/, uint2 labels, typename Ring::Weights weights) {
      const float4 w = Widen(weights);
#pragma unroll
      for (int cell_half = 0; cell_half < 2; ++cell_half) {
        float* cell = &operand[4 * cell_half];
        AddIfEqual(labels.x, wanted[cell_half], w.x, w.y, cell[0], cell[1]);
        AddIfEqual(labels.y, wanted[cell_half], w.z, w.w, cell[2], cell[3]);
      }
    });
    if (AllLeftOut(operand)) return;
    if constexpr (kScaled || sizeof(Weight) == 2) {
      sums.AddFp16(operand, features);
    } else {
      sums.AddTf32(operand, features);
    }
  }

  __device__ void AddTurn(TileAccumulator<kChannels>& sums) const {
    const Crossing crossing = ring_.turn().crossing();
    Features features;
    features.Load(own_features_ + size_t{crossing.strip} * (Features::kVectors * kWarpSize));
    // The labels of the lane's cells, g and g + 8, each in both halves of a word.
    const uint32_t first = crossing.first_label * kBothHalves + own_cell_;
    const std::array<uint32_t, 2> wanted{first, first + 8 * kBothHalves};
    ring_.Wait();
    if constexpr (sizeof(Weight) == 2) {
      if (crossing.longest_run == 1) return AddSelected<1>(wanted, features, sums);
      if (crossing.longest_run == 2) return AddSelected<2>(wanted, features, sums);
      if (crossing.longest_run == 3) return AddSelected<3>(wanted, features, sums);
    }
    AddSummed(wanted, features, sums);
  }

  const StripPoolArguments& a_;
  Ring ring_;
  const uint4* own_features_;  // the lane's, of the first strip
  uint32_t own_cell_;          // g, in both halves
};

}  // namespace bevserve::gpu
