// A warp's sums for 16 cells, to which it adds weights[16 cells, 16 rays] x features[16 rays, C].
//
// Lane 4g + t has rays 4t to 4t + 3: their weights in cells g and g + 8, and their channels 8g to
// 8g + 7, with 64 + 2g and the next if C is 80. The instructions do not mind which ray or channel
// stands where, and this choice makes every load and store a wide one.
#pragma once

#include <cuda_fp16.h>

#include <array>
#include <cstdint>
#include <cstring>

#include "kernels/cuda/launch.cuh"

namespace bevserve::gpu {

using LaneWeights = std::array<float, 8>;  // cell g's rays, then cell g + 8's

// One lane's channels of one ray, as 32-bit words.
template <typename T, int kChannels>
struct LaneFeatures {
  static constexpr int kWide = 8 * sizeof(T) / 4;
  std::array<uint32_t, kChannels / 8 * sizeof(T) / 4> words;

  __device__ void Load(const T* row, unsigned g) {
#pragma unroll
    for (int i = 0; i < kWide; i += 4) {
      const uint4 loaded = __ldg(reinterpret_cast<const uint4*>(row + 8 * g) + i / 4);
      words[i] = loaded.x, words[i + 1] = loaded.y, words[i + 2] = loaded.z,
      words[i + 3] = loaded.w;
    }
    if constexpr (kChannels == 80 && sizeof(T) == 2) {
      words[kWide] = __ldg(reinterpret_cast<const uint32_t*>(row + 64) + g);
    } else if constexpr (kChannels == 80) {
      const uint2 loaded = __ldg(reinterpret_cast<const uint2*>(row + 64) + g);
      words[kWide] = loaded.x, words[kWide + 1] = loaded.y;
    }
  }

  __device__ float At(int j) const {
    if constexpr (sizeof(T) == 2) return __half2float(__ushort_as_half(words[j / 2] >> j % 2 * 16));
    return __uint_as_float(words[j]);
  }
};

template <int kChannels>
class TileSums {
 public:
  // For weights that are sums of fp16 values. What of a weight does not fit one fp16 goes through
  // as a second, which is seldom needed. One beyond fp16's range makes the sums NaN.
  __device__ void AddHalves(const LaneWeights& weights,
                            const std::array<LaneFeatures<__half, kChannels>, 4>& rays) {
    Operand high;
    Operand low;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float2 pair{weights[i % 2 * 4 + i / 2 * 2], weights[i % 2 * 4 + i / 2 * 2 + 1]};
      const __half2 near = __float22half2_rn(pair);
      high[i] = BitsOf(near);
      low[i] = BitsOf(__floats2half2_rn(pair.x - __low2float(near), pair.y - __high2float(near)));
    }
    std::array<std::array<uint32_t, 2>, kChannels / 8> b;
#pragma unroll
    for (int j = 0; j < kChannels / 8; ++j) {
      const unsigned half = j % 2 == 0 ? 0x5410 : 0x7632;
      b[j] = {__byte_perm(rays[0].words[j / 2], rays[1].words[j / 2], half),
              __byte_perm(rays[2].words[j / 2], rays[3].words[j / 2], half)};
      MultiplyHalves(sums_[j], high, b[j][0], b[j][1]);
    }
    if (!__any_sync(kWholeWarp, (low[0] | low[1] | low[2] | low[3]) != 0)) return;
#pragma unroll
    for (int j = 0; j < kChannels / 8; ++j) MultiplyHalves(sums_[j], low, b[j][0], b[j][1]);
  }

  // For any weights. tf32 has fp32's range and 11 bits, so each operand that has more goes as two.
  template <typename T>
  __device__ void Add(const LaneWeights& weights,
                      const std::array<LaneFeatures<T, kChannels>, 4>& rays) {
#pragma unroll
    for (int k = 0; k < 4; k += 2) {
      Operand high;
      Operand low;
#pragma unroll
      for (int i = 0; i < 4; ++i) Split(weights[i % 2 * 4 + k + i / 2], high[i], low[i]);
#pragma unroll
      for (int j = 0; j < kChannels / 8; ++j) {
        std::array<uint32_t, 2> b{__float_as_uint(rays[k].At(j)),
                                  __float_as_uint(rays[k + 1].At(j))};
        if constexpr (sizeof(T) == 4) {
          std::array<uint32_t, 2> rest;
          Split(rays[k].At(j), b[0], rest[0]);
          Split(rays[k + 1].At(j), b[1], rest[1]);
          MultiplyTf32(sums_[j], high, rest[0], rest[1]);
        }
        MultiplyTf32(sums_[j], low, b[0], b[1]);
        MultiplyTf32(sums_[j], high, b[0], b[1]);
      }
    }
  }

  // To cells[16][stride].
  __device__ void Store(float* cells, int stride, unsigned g, unsigned t) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float* cell = cells + (g + i / 2 * 8) * stride;
      auto* out = reinterpret_cast<float4*>(cell + 16 * t + i % 2 * 8);
      out[0] = {sums_[0][i], sums_[1][i], sums_[2][i], sums_[3][i]};
      out[1] = {sums_[4][i], sums_[5][i], sums_[6][i], sums_[7][i]};
      if constexpr (kChannels == 80) {
        if (i % 2 == 0)
          *reinterpret_cast<float4*>(cell + 64 + 4 * t) = {sums_[8][i], sums_[9][i],
                                                           sums_[8][i + 1], sums_[9][i + 1]};
      }
    }
  }

 private:
  using Operand = std::array<uint32_t, 4>;
  using Sums = std::array<float, 4>;

  __device__ static uint32_t BitsOf(const __half2& pair) {
    const __half2_raw raw = pair;
    uint32_t bits = 0;
    memcpy(&bits, &raw, sizeof(bits));
    return bits;
  }

  __device__ static void Split(float value, uint32_t& high, uint32_t& low) {
    high = (__float_as_uint(value) + 0x1000U) & 0xFFFFE000U;
    low = __float_as_uint(value - __uint_as_float(high));
  }

  // CanPoolStrips() keeps older GPUs from reaching these.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  __device__ static void MultiplyHalves(Sums& d, const Operand& a, uint32_t b0, uint32_t b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
  __device__ static void MultiplyTf32(Sums& d, const Operand& a, uint32_t b0, uint32_t b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
#else
  __device__ static void MultiplyHalves(Sums& /*d*/, const Operand& /*a*/, uint32_t /*b0*/,
                                        uint32_t /*b1*/) {
    __trap();
  }
  __device__ static void MultiplyTf32(Sums& /*d*/, const Operand& /*a*/, uint32_t /*b0*/,
                                      uint32_t /*b1*/) {
    __trap();
  }
#endif

  std::array<Sums, kChannels / 8> sums_{};
};

}  // namespace bevserve::gpu
