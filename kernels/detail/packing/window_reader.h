// The index arithmetic of the packing kernels. It compiles for the host too, where it is tested.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "kernels/detail/packing/format.h"
#include "kernels/geometry/host_device.h"

namespace bevserve::gpu {

// What one thread stores at once.
template <typename Value>
struct alignas(16) PackedVector {
  static constexpr int kSize = 16 / sizeof(Value);
  std::array<Value, kSize> values;
};

// Reads the window of a dense grid. A position is an index into the window's [rows,columns], a cell
// one into its [Z,rows,columns], and a channel is one of Z*C.
//
// `Bits` is an unsigned integer of the dtype's size, since values are copied and never converted.
template <typename Bits>
class WindowReader {
 public:
  WindowReader(const PackingJob& job, const void* dense)
      : sparse_(job.packing.sparse),
        channels_last_(job.layout == Layout::kChannelsLast),
        rows_(job.packing.window.rows),
        columns_(job.packing.window.columns),
        cell_channels_(job.channels),
        channels_(job.grid.levels() * job.channels),
        channel_stride_(channels_last_ ? 1 : int64_t{job.grid.rows()} * job.grid.columns()),
        column_stride_(channels_last_ ? channels_ : 1),
        row_stride_(column_stride_ * job.grid.columns()),
        corner_(static_cast<const Bits*>(dense) + job.packing.window.first_row * row_stride_ +
                job.packing.window.first_column * column_stride_) {}

  BEV_HOST_DEVICE bool sparse() const { return sparse_; }
  BEV_HOST_DEVICE bool channels_last() const { return channels_last_; }
  BEV_HOST_DEVICE int positions() const { return rows_ * columns_; }
  BEV_HOST_DEVICE int channels() const { return channels_; }
  BEV_HOST_DEVICE int cell_channels() const { return cell_channels_; }
  BEV_HOST_DEVICE int cells() const { return positions() * (channels_ / cell_channels_); }

  BEV_HOST_DEVICE const Bits* At(int channel, int position) const {
    return corner_ + channel * channel_stride_ + position / columns_ * row_stride_ +
           position % columns_ * column_stride_;
  }

  // A cell's C values, in a grid with channels last.
  BEV_HOST_DEVICE const Bits* CellValues(int cell) const {
    return At(FirstChannelOf(cell), cell % positions());
  }

  // The packed values from number `first` on, of `count` in all, and zeros beyond those. `Value` is
  // Bits, or int8_t to quantise with `scales`. For a sparse grid, `occupied` lists the cells.
  template <typename Value>
  BEV_HOST_DEVICE PackedVector<Value> Gather(int64_t first, int64_t count, const uint32_t* occupied,
                                             const uint32_t* scales) const {
    const int length = sparse_ ? cell_channels_ : (channels_last_ ? channels_ : columns_);
    int64_t number = first / length;
    auto offset = static_cast<int>(first - number * length);
    Run run = RunAt(number, occupied);
    PackedVector<Value> vector{};
#ifdef __CUDA_ARCH__
#pragma unroll  // so that the vector stays in registers
#endif
    for (int i = 0; i < PackedVector<Value>::kSize; ++i, ++offset) {
      if (first + i >= count) continue;
      if (offset == length) {
        run = RunAt(++number, occupied);
        offset = 0;
      }
      if constexpr (std::is_same_v<Value, int8_t>) {
        const uint32_t scale = scales[run.channel + (channels_last_ ? offset : 0)];
        vector.values[i] = Quantise(BitCast<float>(run.values[offset]), BitCast<float>(scale));
      } else {
        vector.values[i] = run.values[offset];
      }
    }
    return vector;
  }

 private:
  // The output is a sequence of runs of one length, each contiguous in the dense grid: an occupied
  // cell if it is sparse, a position if channels come last, and otherwise a row of one channel.
  struct Run {
    const Bits* values;
    int channel;  // of the first value
  };

  BEV_HOST_DEVICE Run RunAt(int64_t number, const uint32_t* occupied) const {
    if (sparse_) {
      const auto cell = static_cast<int>(occupied[number]);
      return {CellValues(cell), FirstChannelOf(cell)};
    }
    if (channels_last_) return {At(0, static_cast<int>(number)), 0};
    const int64_t channel = number / rows_;
    return {corner_ + channel * channel_stride_ + (number - channel * rows_) * row_stride_,
            static_cast<int>(channel)};
  }

  BEV_HOST_DEVICE int FirstChannelOf(int cell) const { return cell / positions() * cell_channels_; }

  // kernels/limits.h keeps the counts of cells and of channels within an int.
  bool sparse_;
  bool channels_last_;
  int rows_;
  int columns_;
  int cell_channels_;
  int channels_;
  int64_t channel_stride_;
  int64_t column_stride_;
  int64_t row_stride_;
  const Bits* corner_;
};

}  // namespace bevserve::gpu
