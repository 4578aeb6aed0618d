// What the CPU's packing and the GPU's share: the parts of the buffer, and int8 quantisation.
#pragma once

#include <algorithm>
#include <cfloat>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "kernels/detail/packing/job.h"
#include "kernels/geometry/host_device.h"

namespace bevserve {

// The buffer holds the values, padding up to a multiple of 128 bytes, and a trailer of 32-bit
// words.
struct PackedFormat {
  static constexpr int kCellsPerWord = 32;

  explicit PackedFormat(const PackingJob& job);

  int64_t trailer_words() const { return scales + occupancy_words + (occupancy_words > 0 ? 1 : 0); }

  int64_t cells;            // in the window, over all levels
  int64_t cell_bytes;       // of one cell's packed values
  int64_t trailer_offset;   // in bytes
  int64_t scales;           // 0 unless int8
  int64_t occupancy_words;  // 0 unless sparse
};

// The parts of a trailer, in order. Only an int8 grid has the first, and a sparse one the others.
template <typename Word>
struct Trailer {
  Trailer(const PackedFormat& format, Word* words)
      : scales(words),
        occupancy(scales + format.scales),
        occupied_cells(occupancy + format.occupancy_words) {}

  Word* scales;          // the bits of a float for each of the Z*C channels
  Word* occupancy;       // a bit for each cell of [Z,rows,columns], from the low bit
  Word* occupied_cells;  // one word: how many of those bits are set
};

// std::bit_cast, which C++17 lacks.
template <typename To, typename From>
BEV_HOST_DEVICE inline To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

// The magnitude's bits, which order as it does; 0 for NaN and infinity. Integer maxima vectorise.
BEV_HOST_DEVICE inline int32_t MagnitudeBits(float value) {
  constexpr int32_t kAllButSign = 0x7FFFFFFF;
  constexpr int32_t kInfinity = 0x7F800000;
  const int32_t bits = BitCast<int32_t>(value) & kAllButSign;
  return bits < kInfinity ? bits : 0;
}

inline constexpr float kLargestInt8 = 127;

// The scale of a channel whose largest MagnitudeBits() is `peak`. It is positive, and never falls
// as the peak rises.
BEV_HOST_DEVICE inline float ScaleFor(int32_t peak) {
  return std::max(BitCast<float>(peak) / kLargestInt8, FLT_MIN);
}

// Rounds to the nearest, and ties to even. NaN becomes 0, and infinity the largest value.
BEV_HOST_DEVICE inline int8_t Quantise(float value, float scale) {
  constexpr float kRounder = 3 << 22;  // adding it leaves the nearest integer in the low bits
  const auto rounded = BitCast<int32_t>(value / scale + kRounder);
  const int32_t whole = std::min(std::max(rounded, BitCast<int32_t>(kRounder - kLargestInt8)),
                                 BitCast<int32_t>(kRounder + kLargestInt8));
  return static_cast<int8_t>(value == value ? whole : 0);  // NOLINT(misc-redundant-expression): NaN
}

}  // namespace bevserve
