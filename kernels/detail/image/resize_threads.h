// What one thread of each of the resize's kernels does. Tests run the same code on the host.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/detail/image/packed_bytes.h"
#include "kernels/detail/image/pixel_group.h"
#include "kernels/detail/image/resize_plan.h"
#include "kernels/geometry/format_dispatch.h"

namespace bevserve::gpu {

// Writes the window and the weights of one output. A pixel that is in the window's words but not in
// the window has weight 0.
BEV_HOST_DEVICE inline void WriteTaps(const ResizePlan& plan, const ResizeAxis& axis, int out) {
  if (out >= axis.outputs) return;
  const Window window = axis.resampler.WindowAt(out);
  const int first = window.first - axis.origin;
  plan.At<WordWindow>(axis.windows)[out] =
      window.count == 0
          ? WordWindow{}
          : WordWindow{first / kWordBytes, BlocksOf(first + window.count, kWordBytes)};
  int index = out;
  uint64_t high = 0;
  uint32_t low = 0;
  axis.resampler.ForEachWeight(out, [&](int k, int32_t weight) {
    const int byte = (first + k) % kWordBytes;
    high |= uint64_t{static_cast<uint16_t>(weight >> 8)} << 16 * byte;
    low |= uint32_t{static_cast<uint8_t>(weight)} << 8 * byte;
    if (byte < kWordBytes - 1 && k < window.count - 1) return;
    plan.At<WordWeights>(axis.weights)[index] = {WordsOf(high), low, 0};
    index += axis.outputs;
    high = low = 0;
  });
}

// A sum of pixel x weight, kept as 256 x high + low.
class FilterSum {
 public:
  BEV_HOST_DEVICE void Add(uint32_t pixels, const WordWeights& weights) {
    high_ = DotShorts(weights.high, pixels, high_);
    low_ = DotBytes(weights.low, pixels, low_);
  }

  // Frees a register until the next Add().
  BEV_HOST_DEVICE void Carry() {
    low_ = total();
    high_ = 0;
  }

  // Resampler::ToPixel(), before it clamps.
  BEV_HOST_DEVICE int Rounded() const { return total() >> Resampler::kFractionBits; }

 private:
  BEV_HOST_DEVICE int total() const { return high_ * 256 + low_; }

  int high_ = 0;
  int low_ = 1 << (Resampler::kFractionBits - 1);
};

// A thread's place in a launch of either pass.
struct ResizeThread {
  int block_x;
  int block_y;
  int index;
};

// Source pixels in shared memory, as planar RGB.
struct alignas(8) SourceTile {
  struct Row {
    std::array<std::array<uint32_t, ResizeTuning::kTileWords>, 3> channels;
    std::array<uint32_t, 16> padding;  // puts the two rows that half a warp fills in other banks
  };
  std::array<Row, ResizeTuning::kSourceRows> rows;
};

// A block converts the source pixels under its outputs into the tile, so that each is converted
// once rather than for each tap, and then filters them. If they outnumber the tile, it does so in
// turns.
class HorizontalPass {
 public:
  BEV_HOST_DEVICE HorizontalPass(const ResizePlan& plan, const ResizeJob& job, ResizeThread thread)
      : plan_(plan),
        job_(job),
        index_(thread.index),
        top_(thread.block_y * ResizeTuning::kSourceRows),
        x_(thread.block_x * ResizeTuning::kColumns + thread.index % ResizeTuning::kColumns) {
    const int left = thread.block_x * ResizeTuning::kColumns;
    const int first = std::max(left, job.columns.first);
    const int last = std::min(left + ResizeTuning::kColumns, job.columns.end()) - 1;
    if (!has_rows() || last < first) return;
    const WordWindow* windows = plan.At<WordWindow>(job.horizontal.windows);
    block_words_ = {windows[first].first / kGroupWords * kGroupWords, windows[last].end};
    if (x_ <= last) words_ = windows[x_];
  }

  // The source words that the block reads. The same for all of its threads.
  BEV_HOST_DEVICE WordWindow block_words() const { return block_words_; }

  // Fills this thread's share of the tile that starts at word `start` of the source rows.
  BEV_ALWAYS_INLINE BEV_HOST_DEVICE void Convert(int start, SourceTile& tile) const {
    constexpr int kThreadsPerRow = ResizeTuning::kThreads / ResizeTuning::kSourceRows;
    const int row = index_ / kThreadsPerRow;
    // Rows beyond the last get no weight, and must not be read.
    const int y = job_.rows.first + std::min(top_ + row, job_.rows.count - 1);
    const int words = std::min(block_words_.end - start, int{ResizeTuning::kTileWords});
    WithConstantFormat(job_.view, [&](const ImageView& view) BEV_ALWAYS_INLINE {
      for (int word = index_ % kThreadsPerRow * kGroupWords; word < words;
           word += kThreadsPerRow * kGroupWords) {
        const PixelGroup group = ConvertGroup(view, (start + word) * kWordBytes, y);
        BEV_UNROLL
        for (int c = 0; c < 3; ++c) {
          tile.rows[row].channels[c][word] = group[c][0];
          tile.rows[row].channels[c][word + 1] = group[c][1];
        }
      }
    });
  }

  // Adds the taps that lie in that tile.
  BEV_HOST_DEVICE void Filter(int start, const SourceTile& tile) {
    const WordWeights* table = plan_.At<WordWeights>(job_.horizontal.weights);
    const int end = std::min(words_.end, start + ResizeTuning::kTileWords);
    for (int word = std::max(words_.first, start); word < end; ++word) {
      const WordWeights weights = table[(word - words_.first) * job_.horizontal.outputs + x_];
      BEV_UNROLL
      for (int i = 0; i < 3 * kRows; ++i) {
        const SourceTile::Row& row = tile.rows[first_row() + i % kRows];
        sums_[i].Add(row.channels[i / kRows][word - start], weights);
      }
    }
    BEV_UNROLL
    for (int i = 0; i < 3 * kRows; ++i) sums_[i].Carry();
  }

  // Columns outside the image become black.
  BEV_HOST_DEVICE void Store() const {
    if (!has_rows()) return;
    uint32_t* out = plan_.At<uint32_t>(job_.narrow) +
                    ((top_ + first_row()) / kWordBytes * 3 * plan_.pitch + x_);
    BEV_UNROLL
    for (int i = 0; i < 3 * kRows; i += kWordBytes) {
      out[(i % kRows / kWordBytes * 3 + i / kRows) * plan_.pitch] =
          PackClamped(sums_[i].Rounded(), sums_[i + 1].Rounded(), sums_[i + 2].Rounded(),
                      sums_[i + 3].Rounded());
    }
  }

 private:
  static constexpr int kRows = ResizeTuning::kRowsPerThread;
  static_assert(kRows % kWordBytes == 0);

  // The launch is as tall as its tallest image.
  BEV_HOST_DEVICE bool has_rows() const { return top_ < job_.rows.count; }
  // The first of the tile's rows that this thread filters.
  BEV_HOST_DEVICE int first_row() const { return index_ / ResizeTuning::kColumns * kRows; }

  const ResizePlan& plan_;
  const ResizeJob& job_;
  int index_;
  int top_;  // the block's first row, counted from job_.rows.first
  int x_;
  WordWindow block_words_{};
  WordWindow words_{};
  std::array<FilterSum, 3 * kRows> sums_;  // [channel][row]
};

// Calls write(y * width + x, pixel) for each of the thread's outputs.
template <typename Write>
BEV_HOST_DEVICE void VerticalPass(const ResizePlan& plan, const ResizeJob& job, ResizeThread thread,
                                  Write write) {
  constexpr int kCount = ResizeTuning::kColumnsPerThread;
  constexpr int kSpacing = ResizeTuning::kColumns / kCount;
  const int x = thread.block_x * ResizeTuning::kColumns + thread.index % kSpacing;
  const int y = thread.block_y * ResizeTuning::kOutputRows + thread.index / kSpacing;
  if (y >= job.vertical.outputs) return;
  const WordWindow words = plan.At<WordWindow>(job.vertical.windows)[y];
  const WordWeights* table = plan.At<WordWeights>(job.vertical.weights);
  const uint32_t* narrow = plan.At<uint32_t>(job.narrow);
  std::array<std::array<FilterSum, 3>, kCount> sums;
  for (int word = words.first; word < words.end; ++word) {
    const WordWeights weights = table[(word - words.first) * job.vertical.outputs + y];
    BEV_UNROLL
    for (int c = 0; c < 3; ++c) {
      const uint32_t* pixels = narrow + ((word * 3 + c) * plan.pitch + x);
      BEV_UNROLL
      for (int i = 0; i < kCount; ++i) sums[i][c].Add(pixels[i * kSpacing], weights);
    }
  }
  const int width = job.horizontal.outputs;
  BEV_UNROLL
  for (int i = 0; i < kCount; ++i) {
    if (x + i * kSpacing >= width) break;
    const auto level = [&](int c) {
      return static_cast<uint8_t>(std::min(std::max(sums[i][c].Rounded(), 0), 255));
    };
    write(y * width + x + i * kSpacing, Rgb{level(0), level(1), level(2)});
  }
}

}  // namespace bevserve::gpu
