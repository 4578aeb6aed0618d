#include "kernels/detail/cuda/copy.h"

#include <algorithm>
#include <array>

#include "kernels/cuda/error.h"

namespace bevserve::gpu {
namespace {

struct CopyTuning {
  // The copies are passed by value, and so need no upload.
  static constexpr size_t kCopiesInALaunch = 32;
  static constexpr int kThreads = 256;
  // Four 16-byte loads in flight for each thread.
  static constexpr int64_t kBytesInABlock = kThreads * 4 * 16;
};

using Copies = std::array<ByteCopy, CopyTuning::kCopiesInALaunch>;

template <typename Word>
__device__ void CopyWords(std::byte* __restrict__ to, const std::byte* __restrict__ from,
                          int bytes) {
  const int words = bytes / static_cast<int>(sizeof(Word));
#pragma unroll 4
  for (int i = static_cast<int>(threadIdx.x); i < words; i += CopyTuning::kThreads)
    reinterpret_cast<Word*>(to)[i] = reinterpret_cast<const Word*>(from)[i];
}

// blockIdx.y chooses the copy, and blockIdx.x a part of it.
__global__ void CopyMany(const __grid_constant__ Copies copies) {
  const ByteCopy& copy = copies[blockIdx.y];
  const int64_t start = blockIdx.x * CopyTuning::kBytesInABlock;
  const int64_t left = copy.bytes - start;
  if (left <= 0) return;
  const auto bytes =
      static_cast<int>(left < CopyTuning::kBytesInABlock ? left : CopyTuning::kBytesInABlock);
  const auto low_bits =
      reinterpret_cast<uintptr_t>(copy.to) | reinterpret_cast<uintptr_t>(copy.from) | bytes;
  if (low_bits % sizeof(uint4) == 0) {
    CopyWords<uint4>(copy.to + start, copy.from + start, bytes);
  } else {
    CopyWords<uint8_t>(copy.to + start, copy.from + start, bytes);
  }
}

using Bytes = std::array<std::byte, kMostBytesWritten>;

__global__ void WriteBytes(const __grid_constant__ Bytes bytes, int count, std::byte* to) {
  for (int i = static_cast<int>(threadIdx.x); i < count; i += CopyTuning::kThreads)
    to[i] = bytes[i];
}

}  // namespace

absl::Status CopyManyAsync(absl::Span<const ByteCopy> copies, cudaStream_t stream) {
  for (size_t first = 0; first < copies.size(); first += CopyTuning::kCopiesInALaunch) {
    const size_t count = std::min(copies.size() - first, CopyTuning::kCopiesInALaunch);
    Copies some{};
    int64_t longest = 0;
    for (size_t i = 0; i < count; ++i) {
      some[i] = copies[first + i];
      longest = std::max(longest, some[i].bytes);
    }
    const dim3 blocks(longest / CopyTuning::kBytesInABlock + 1, count);
    CopyMany<<<blocks, CopyTuning::kThreads, 0, stream>>>(some);
    BEV_RETURN_IF_ERROR(CheckLaunch("CopyMany"));
  }
  return absl::OkStatus();
}

absl::Status WriteAsync(std::byte* to, absl::Span<const std::byte> bytes, cudaStream_t stream) {
  Bytes argument{};
  if (bytes.size() > argument.size()) return Invalid(bytes.size(), " bytes are too many to write");
  std::copy(bytes.begin(), bytes.end(), argument.begin());
  WriteBytes<<<1, CopyTuning::kThreads, 0, stream>>>(argument, static_cast<int>(bytes.size()), to);
  return CheckLaunch("WriteBytes");
}

}  // namespace bevserve::gpu
