// Instructions on a word of four bytes, whose first byte is its lowest. Each has a plain version
// for the host, so that tests can run the resize without a GPU.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "kernels/geometry/host_device.h"

// An array stays in registers only if the loops that index it are unrolled.
#ifdef __CUDA_ARCH__
#define BEV_UNROLL _Pragma("unroll")
#define BEV_NO_UNROLL _Pragma("unroll 1")
#else
#define BEV_UNROLL
#define BEV_NO_UNROLL
#endif
// For code that is small only once its pixel format is a constant, which the inliner cannot
// foresee.
#define BEV_ALWAYS_INLINE __attribute__((always_inline))

namespace bevserve::gpu {

inline constexpr int kWordBytes = 4;

constexpr uint32_t WordOf(uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
  return a | b << 8 | c << 16 | d << 24;
}

constexpr std::array<uint32_t, 2> WordsOf(uint64_t bytes) {
  return {static_cast<uint32_t>(bytes), static_cast<uint32_t>(bytes >> 32)};
}

// Each hex digit of `selector`, from the lowest, picks a byte: 0 to 3 of `a`, or 4 to 7 of `b`.
BEV_HOST_DEVICE inline uint32_t PickBytes(uint32_t a, uint32_t b, uint32_t selector) {
#ifdef __CUDA_ARCH__
  return __byte_perm(a, b, selector);
#else
  const auto pick = [&](int digit) -> uint8_t {
    return (uint64_t{b} << 32 | a) >> 8 * (selector >> 4 * digit & 7);
  };
  return WordOf(pick(0), pick(1), pick(2), pick(3));
#endif
}

BEV_HOST_DEVICE inline int ByteOf(uint32_t word, int index) {
  return static_cast<int>(PickBytes(word, 0, 0x4440 + index));
}

// `sum` plus the dot product of two words of unsigned bytes.
BEV_HOST_DEVICE inline int DotBytes(uint32_t a, uint32_t b, int sum) {
#ifdef __CUDA_ARCH__
  return static_cast<int>(__dp4a(a, b, static_cast<uint32_t>(sum)));
#else
  for (int i = 0; i < kWordBytes; ++i) sum += ByteOf(a, i) * ByteOf(b, i);
  return sum;
#endif
}

// `sum` plus the dot product of four signed 16-bit values, two to a word, and four unsigned bytes.
BEV_HOST_DEVICE inline int DotShorts(std::array<uint32_t, 2> shorts, uint32_t bytes, int sum) {
#ifdef __CUDA_ARCH__
  // __dp2a_lo() and __dp2a_hi() cannot mix signed with unsigned.
  asm("dp2a.lo.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(shorts[0]), "r"(bytes));
  asm("dp2a.hi.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(shorts[1]), "r"(bytes));
#else
  for (int i = 0; i < kWordBytes; ++i)
    sum += static_cast<int16_t>(shorts[i / 2] >> 16 * (i % 2)) * ByteOf(bytes, i);
#endif
  return sum;
}

// Clamps each value to 0..255.
BEV_HOST_DEVICE inline uint32_t PackClamped(int a, int b, int c, int d) {
#ifdef __CUDA_ARCH__
  uint32_t high = 0;
  uint32_t word = 0;
  asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, 0;" : "=r"(high) : "r"(d), "r"(c));
  asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %3;" : "=r"(word) : "r"(b), "r"(a), "r"(high));
  return word;
#else
  const auto level = [](int value) { return std::clamp(value, 0, 255); };
  return WordOf(level(a), level(b), level(c), level(d));
#endif
}

// One load from global memory that no thread of the kernel writes, aligned to its size.
BEV_HOST_DEVICE inline uint32_t LoadWord(const uint8_t* bytes) {
#ifdef __CUDA_ARCH__
  return __ldg(reinterpret_cast<const uint32_t*>(bytes));
#else
  uint32_t word = 0;
  std::memcpy(&word, bytes, sizeof(word));
  return word;
#endif
}

BEV_HOST_DEVICE inline std::array<uint32_t, 2> LoadTwoWords(const uint8_t* bytes) {
#ifdef __CUDA_ARCH__
  const uint2 words = __ldg(reinterpret_cast<const uint2*>(bytes));
  return {words.x, words.y};
#else
  return {LoadWord(bytes), LoadWord(bytes + kWordBytes)};
#endif
}

}  // namespace bevserve::gpu
