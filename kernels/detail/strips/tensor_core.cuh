// The matrix product of one crossing: a warp adds weights[16 cells, 16 rays] x features[16 rays, C]
// to its tile's sums, with one mma.sync for every 8 channels.
//
// As in the PTX manual's fragment layouts, lane 4g + t is thread t of group g. It holds rays 4t to
// 4t + 3: their weights in cells g and g + 8, and their features in the channels that ChannelOf()
// gives. Both are permutations of the manual's order, which a product allows. They let a lane load
// its rays, and store its channels, as vectors.
#pragma once

#include <cuda_fp16.h>

#include <array>
#include <cstdint>
#include <cstring>

#include "kernels/detail/cuda/launch.cuh"
#include "kernels/detail/cuda/pool_common.cuh"

namespace bevserve::gpu {

// A lane's share of the A operand: its four rays' weights in cell g, and then in cell g + 8.
using WeightFragment = std::array<float, 8>;
// The same as pairs of fp16: the first two rays in each of the cells, and then the other two.
using HalfWeightFragment = std::array<uint32_t, 4>;

__device__ inline uint32_t BitsOf(const __half2& pair) {
  const __half2_raw raw = pair;
  uint32_t bits = 0;
  memcpy(&bits, &raw, sizeof(bits));
  return bits;
}

// The channel that group g supplies to MMA j. MMAs 8 and 9 are for the channels from 64 to 79.
constexpr unsigned ChannelOf(unsigned j, unsigned g) {
  return j < 8 ? j / 4 * 32 + 4 * g + j % 4 : 64 + 2 * g + j % 2;
}

// A lane's share of the B operands: its four rays' features, for each MMA in turn.
template <typename T, int kChannels>
struct FeatureFragment {
  static constexpr int kVectors = kChannels * sizeof(T) / kWarpSize;
  std::array<uint32_t, 4 * kVectors> words;

  // A strip's features are [kVectors,32 lanes], so that each load is coalesced. `first` is the
  // lane's first vector.
  __device__ void Load(const uint4* first) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const uint4 loaded = first[i * kWarpSize];
      words[4 * i] = loaded.x;
      words[4 * i + 1] = loaded.y;
      words[4 * i + 2] = loaded.z;
      words[4 * i + 3] = loaded.w;
    }
  }

  // The feature of the lane's ray, from 0 to 3, for MMA j.
  __device__ float At(int j, int ray) const {
    if constexpr (sizeof(T) == 2)
      return __half2float(__ushort_as_half(words[2 * j + ray / 2] >> ray % 2 * 16));
    return __uint_as_float(words[4 * j + ray]);
  }

  // Reads any channel of any of a strip's 16 rays from memory, by inverting ChannelOf().
  __device__ static float LoadOne(const uint4* strip, unsigned channel, unsigned ray) {
    constexpr unsigned kChannelsPerVector = 4 / sizeof(T);
    const unsigned j = channel < 64 ? channel / 32 * 4 + channel % 4 : 8 + channel % 2;
    const unsigned g = channel < 64 ? channel % 32 / 4 : (channel - 64) / 2;
    const uint4* vector = strip + j / kChannelsPerVector * kWarpSize + 4 * g + ray / 4;
    return reinterpret_cast<const T*>(vector)[j % kChannelsPerVector * 4 + ray % 4];
  }
};

// A warp's fp32 sums for one tile, [16 cells,kChannels].
template <int kChannels>
class TileAccumulator {
 public:
  __device__ void AddFp16(const HalfWeightFragment& weights,
                          const FeatureFragment<__half, kChannels>& features) {
    const auto& b = features.words;
#pragma unroll
    for (int j = 0; j < kChannels / 8; ++j) MmaFp16(sums_[j], weights, b[2 * j], b[2 * j + 1]);
  }

  // Splits each weight into a high and a low fp16 value. A weight beyond fp16's range makes the
  // sums NaN, and the epilogue then recomputes them.
  __device__ void AddFp16(const WeightFragment& weights,
                          const FeatureFragment<__half, kChannels>& features) {
    HalfWeightFragment high;
    HalfWeightFragment low;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float2 pair{weights[i % 2 * 4 + i / 2 * 2], weights[i % 2 * 4 + i / 2 * 2 + 1]};
      const __half2 rounded = __float22half2_rn(pair);
      high[i] = BitsOf(rounded);
      low[i] =
          BitsOf(__floats2half2_rn(pair.x - __low2float(rounded), pair.y - __high2float(rounded)));
    }
    AddFp16(high, features);
    AddFp16(low, features);
  }

  // Multiplies in TF32, which has fp32's range but only 11 bits of precision. As in 3xTF32, each
  // fp32 operand is split into a high and a low part, and the product of two low parts is dropped.
  // fp16 features are exact as they are.
  template <typename T>
  __device__ void AddTf32(const WeightFragment& weights,
                          const FeatureFragment<T, kChannels>& features) {
#pragma unroll
    for (int k = 0; k < 4; k += 2) {
      Operand high;
      Operand low;
#pragma unroll
      for (int i = 0; i < 4; ++i) SplitTf32(weights[i % 2 * 4 + k + i / 2], high[i], low[i]);
#pragma unroll
      for (int j = 0; j < kChannels / 8; ++j) {
        std::array<uint32_t, 2> b{__float_as_uint(features.At(j, k)),
                                  __float_as_uint(features.At(j, k + 1))};
        if constexpr (sizeof(T) == 4) {
          std::array<uint32_t, 2> b_low;
          SplitTf32(features.At(j, k), b[0], b_low[0]);
          SplitTf32(features.At(j, k + 1), b[1], b_low[1]);
          MmaTf32(sums_[j], high, b_low[0], b_low[1]);
        }
        MmaTf32(sums_[j], low, b[0], b[1]);
        MmaTf32(sums_[j], high, b[0], b[1]);
      }
    }
  }

  __device__ void Scale(float factor) {
#pragma unroll
    for (Sums& sums : sums_) {
#pragma unroll
      for (float& sum : sums) sum *= factor;
    }
  }

  // Calls visit(first_channel, values) for each vector of consecutive channels that the lane holds
  // for cell g + 8 * cell_half.
  template <typename Visit>
  __device__ void ForEachVector(int cell_half, unsigned t, Visit visit) const {
    const int i = 2 * cell_half;
#pragma unroll
    for (int j = 0; j < kChannels / 32 * 4; j += 4) {
      const Sums* s = &sums_[j];
      visit(8 * j + 8 * t, Vector<float, 8>{s[0][i], s[1][i], s[2][i], s[3][i], s[0][i + 1],
                                            s[1][i + 1], s[2][i + 1], s[3][i + 1]});
    }
    if constexpr (kChannels == 80)
      visit(64 + 4 * t,
            Vector<float, 4>{sums_[8][i], sums_[9][i], sums_[8][i + 1], sums_[9][i + 1]});
  }

 private:
  using Operand = std::array<uint32_t, 4>;
  using Sums = std::array<float, 4>;

  __device__ static void SplitTf32(float value, uint32_t& high, uint32_t& low) {
    constexpr uint32_t kTf32Mask = 0xFFFFE000;  // the sign, the exponent, and 10 bits more
    constexpr uint32_t kHalfUlp = 0x1000;
    high = (__float_as_uint(value) + kHalfUlp) & kTf32Mask;
    low = __float_as_uint(value - __uint_as_float(high));
  }

  // These MMAs need compute capability 8.0. DeviceRunsStrips() is false for older code.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  __device__ static void MmaFp16(Sums& d, const Operand& a, uint32_t b0, uint32_t b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
  __device__ static void MmaTf32(Sums& d, const Operand& a, uint32_t b0, uint32_t b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
#else
  __device__ static void MmaFp16(Sums& /*d*/, const Operand& /*a*/, uint32_t /*b0*/,
                                 uint32_t /*b1*/) {
    __trap();
  }
  __device__ static void MmaTf32(Sums& /*d*/, const Operand& /*a*/, uint32_t /*b0*/,
                                 uint32_t /*b1*/) {
    __trap();
  }
#endif

  std::array<Sums, kChannels / 8> sums_{};
};

}  // namespace bevserve::gpu
