// What the resize's three kernels are given, and how they share the scratch.
//
// Both passes filter words, each of which holds one channel of four pixels that are neighbours
// along the axis of the pass. A word and its four weights take three dot-product instructions.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/types/span.h"
#include "kernels/detail/image/packed_bytes.h"
#include "kernels/geometry/resample.h"

namespace bevserve::gpu {

struct ResizeTuning {
  static constexpr int kThreads = 128;
  // Output columns for each block. Networks' inputs are mostly a multiple of it wide.
  static constexpr int kColumns = 64;
  // Source rows for each thread of the horizontal pass, which share its weights.
  static constexpr int kRowsPerThread = 8;
  // Blocks of the horizontal pass on a multiprocessor, so that some filter while others load.
  static constexpr int kResidentBlocks = 6;
  // Words in a row of the shared tile. One tile serves a block that shrinks by up to 3.6.
  static constexpr int kTileWords = 64;
  // Output columns for each thread of the vertical pass, which share its weights.
  static constexpr int kColumnsPerThread = 2;
  // Images in one launch. Their jobs are passed by value, and so need no upload.
  static constexpr int kImages = 8;

  // The rows of a block: source rows in the horizontal pass, and output rows in the vertical one.
  static constexpr int kSourceRows = kThreads / kColumns * kRowsPerThread;
  static constexpr int kOutputRows = kThreads * kColumnsPerThread / kColumns;
};

// The weights of a word's four pixels, each split as 256 x high + low. They are below 2 in
// magnitude, so with 22 fraction bits `high` fits 16.
struct alignas(16) WordWeights {
  std::array<uint32_t, 2> high;
  uint32_t low;
  uint32_t unused;
};

// A run of words.
struct alignas(8) WordWindow {
  int first;
  int end;
};

// One axis of one image. Offsets are bytes into the scratch.
struct ResizeAxis {
  Resampler resampler;
  int origin = 0;  // the source pixel at which word 0 starts
  int outputs = 0;
  int64_t windows = 0;  // WordWindow [outputs]
  int64_t weights = 0;  // WordWeights [word of the window][outputs]
};

struct ResizeJob {
  ImageView view;
  ResizeAxis horizontal;
  ResizeAxis vertical;
  Window rows;     // the source rows that the crop needs
  Window columns;  // the output columns that lie inside the image
  // Where the horizontal pass leaves `rows`: words of four rows, [rows / 4][channel][pitch].
  int64_t narrow = 0;
};

constexpr int BlocksOf(int count, int per_block) { return (count + per_block - 1) / per_block; }

struct ResizePlan {
  // For at most ResizeTuning::kImages images. `memory` may be null, to learn `scratch_bytes`.
  ResizePlan(absl::Span<const SourceImage> images, ImageSize input, void* memory)
      : pitch(BlocksOf(input.width, ResizeTuning::kColumns) * ResizeTuning::kColumns),
        scratch(static_cast<std::byte*>(memory)) {
    const auto reserve = [&](int64_t count, int64_t size) {
      constexpr int64_t kAlignment = 128;  // a cache line
      const int64_t bytes = (count * size + kAlignment - 1) / kAlignment * kAlignment;
      return std::exchange(scratch_bytes, scratch_bytes + bytes);
    };
    const auto axis = [&](const Resampler& resampler, int origin, int outputs) {
      // A window may start at the last pixel of a word.
      const int64_t words = BlocksOf(resampler.max_taps() + kWordBytes - 1, kWordBytes);
      return ResizeAxis{resampler, origin, outputs, reserve(outputs, sizeof(WordWindow)),
                        reserve(words * outputs, sizeof(WordWeights))};
    };
    for (size_t i = 0; i < images.size(); ++i) {
      const Resampler across = Resampler::Horizontal(images[i]);
      const Window rows = RowsRead(images[i], input);
      const int blocks = BlocksOf(rows.count, ResizeTuning::kSourceRows);
      jobs[i] = {images[i].view,
                 axis(across, 0, input.width),
                 axis(Resampler::Vertical(images[i]), rows.first, input.height),
                 rows,
                 across.Inside(input.width),
                 reserve(int64_t{blocks} * ResizeTuning::kSourceRows * pitch, 3)};
      row_blocks = std::max(row_blocks, blocks);
    }
  }

  template <typename T>
  BEV_HOST_DEVICE T* At(int64_t offset) const {
    return reinterpret_cast<T*>(scratch + offset);
  }

  std::array<ResizeJob, ResizeTuning::kImages> jobs;
  int pitch;           // the input's width, in whole blocks of columns
  int row_blocks = 1;  // of the horizontal pass, for the image with the most rows
  std::byte* scratch;
  int64_t scratch_bytes = 0;
};

}  // namespace bevserve::gpu
