// Products of int8 tiles in shared memory: by wgmma on Hopper, and by mma.sync on other GPUs. Both
// leave each thread with the same sums.
#pragma once

#include <array>
#include <cstdint>

namespace bevserve::layers::int8 {

// A tile has rows of 128 bytes. Each row's 16-byte vectors are swizzled as wgmma expects, which
// also spares ldmatrix any bank conflict.
inline constexpr int kRowBytes = 128;
inline constexpr int kRowVectors = kRowBytes / 16;
inline constexpr int kTileAlignment = 1024;

__device__ inline uint32_t VectorInTile(int row, int vector) {
  return row * kRowBytes + (vector ^ (row % kRowVectors)) * 16;
}

// Four warps multiply 64 pixels by 64 filters, 32 channels at a time. Each warp has 16 pixels.
inline constexpr int kBlockSide = 64;
inline constexpr int kWarpPixels = 16;
inline constexpr int kProductVectors = 2;
inline constexpr int kBlockSums = 32;  // in each thread

// Value 4 * j + 2 * h + e is of pixel lane / 4 + 8 * h, and of filter 8 * j + 2 * (lane % 4) + e.
using BlockSums = std::array<int, kBlockSums>;

// Of the same pixels.
template <size_t kAcross>
using Sums = std::array<BlockSums, kAcross>;

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)

__device__ inline uint64_t Descriptor(uint32_t address) {
  constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
  constexpr uint64_t kEightRows = uint64_t{8 * kRowBytes / 16} << 32;
  return kSwizzle128 | kEightRows | uint64_t{1} << 16 | (address & 0x3ffff) / 16;
}

__device__ inline void MultiplyBlock(uint64_t pixels, uint64_t filters, BlockSums& s) {
#define BEV_EIGHT(i)                                                                          \
  "+r"(s[i]), "+r"(s[i + 1]), "+r"(s[i + 2]), "+r"(s[i + 3]), "+r"(s[i + 4]), "+r"(s[i + 5]), \
      "+r"(s[i + 6]), "+r"(s[i + 7])
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n64k32.s32.s8.s8 "
      "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,"
      "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, %32, %33, 1;"
      : BEV_EIGHT(0), BEV_EIGHT(8), BEV_EIGHT(16), BEV_EIGHT(24)
      : "l"(pixels), "l"(filters));
#undef BEV_EIGHT
}

// Call it between a thread's writes to a tile and the barrier before the tile is multiplied.
__device__ inline void PublishTile() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Adds the products of one row's length of channels. The addresses are in shared memory. It calls
// `meanwhile` while the tensor cores work.
template <size_t kAcross, typename Meanwhile>
__device__ void MultiplyTiles(uint32_t pixels, uint32_t filters, Sums<kAcross>& sums,
                              Meanwhile meanwhile) {
  constexpr int kBlockVectors = kBlockSide * kRowVectors;
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int vector = 0; vector < kRowVectors; vector += kProductVectors) {
#pragma unroll
    for (size_t i = 0; i < kAcross; ++i)
      MultiplyBlock(Descriptor(pixels) + vector, Descriptor(filters) + i * kBlockVectors + vector,
                    sums[i]);
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  meanwhile();
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  // The compiler must not read a sum before that wait.
#pragma unroll
  for (size_t i = 0; i < kAcross * kBlockSums; ++i)
    asm volatile("" : "+r"(sums[i / kBlockSums][i % kBlockSums]));
}

#else

__device__ inline uint4 LoadMatrices(uint32_t address) {
  uint4 m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
               : "r"(address));
  return m;
}

__device__ inline void MultiplyEight([[maybe_unused]] uint4 pixels, [[maybe_unused]] uint2 filters,
                                     [[maybe_unused]] int* s) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+r"(s[0]), "+r"(s[1]), "+r"(s[2]), "+r"(s[3])
      : "r"(pixels.x), "r"(pixels.y), "r"(pixels.z), "r"(pixels.w), "r"(filters.x), "r"(filters.y));
#else
  __trap();
#endif
}

__device__ inline void PublishTile() {}

template <size_t kAcross, typename Meanwhile>
__device__ void MultiplyTiles(uint32_t pixels, uint32_t filters, Sums<kAcross>& sums,
                              Meanwhile meanwhile) {
  meanwhile();
  const int lane = static_cast<int>(threadIdx.x % 32);
  const int pixel = static_cast<int>(threadIdx.x / 32 % 4) * kWarpPixels + lane % 16;
#pragma unroll
  for (int vector = 0; vector < kRowVectors; vector += kProductVectors) {
    const uint4 a = LoadMatrices(pixels + VectorInTile(pixel, vector + lane / 16));
#pragma unroll
    for (int first = 0; first < int{kAcross} * kBlockSide; first += 16) {
      const uint4 b = LoadMatrices(
          filters + VectorInTile(first + lane % 8 + lane / 16 * 8, vector + lane / 8 % 2));
      int* eight = &sums[first / kBlockSide][first % kBlockSide / 2];
      MultiplyEight(a, {b.x, b.y}, eight);
      MultiplyEight(a, {b.z, b.w}, eight + 4);
    }
  }
}

#endif

}  // namespace bevserve::layers::int8
