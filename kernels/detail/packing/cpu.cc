#include "kernels/detail/packing/cpu.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <numeric>
#include <vector>

#include "kernels/detail/packing/format.h"

namespace bevserve::cpu {
namespace {

// Each thread that helps must first be woken, so a job is cut into few parts.
constexpr int64_t kParts = 8;

// Works in lines: a row of the window, in one plane if channels come first.
class Packer {
 public:
  Packer(const PackingJob& job, const void* dense, std::byte* buffer, ThreadPool& threads)
      : job_(job),
        window_(job.packing.window),
        format_(job),
        dense_(static_cast<const std::byte*>(dense)),
        values_(buffer),
        trailer_(format_, reinterpret_cast<uint32_t*>(buffer + format_.trailer_offset)),
        threads_(threads),
        last_(job.layout == Layout::kChannelsLast),
        all_channels_(int64_t{job.grid.levels()} * job.channels),
        line_values_(window_.columns * (last_ ? all_channels_ : 1)),
        lines_(window_.rows * (last_ ? 1 : all_channels_)),
        value_bytes_(job.packing.int8 ? 1 : SizeOf(job.dtype)) {}

  void Run() const {
    if (job_.packing.int8) FindScales();
    job_.packing.sparse ? WriteOccupied() : WriteAll();
  }

 private:
  template <typename Body>
  void InParts(int64_t count, Body body) const {
    threads_.ParallelFor(
        kParts, [&](int64_t part) { body(count * part / kParts, count * (part + 1) / kParts); });
  }

  const std::byte* Line(int64_t line) const {
    const int64_t row =
        line / window_.rows * job_.grid.rows() + window_.first_row + line % window_.rows;
    const int64_t cell = row * job_.grid.columns() + window_.first_column;
    return dense_ + cell * (last_ ? all_channels_ : 1) * SizeOf(job_.dtype);
  }

  void FindScales() const {
    std::mutex mutex;
    std::fill_n(trailer_.scales, all_channels_, 0);
    InParts(lines_, [&](int64_t begin, int64_t end) {
      const int64_t width = all_channels_;
      const int64_t count = line_values_;
      std::vector<int32_t> peaks(width);
      for (int64_t line = begin; line < end; ++line) {
        const auto* values = reinterpret_cast<const float*>(Line(line));
        if (!last_) {
          int32_t& peak = peaks[line / window_.rows];
          for (int64_t i = 0; i < count; ++i) peak = std::max(+peak, MagnitudeBits(values[i]));
          continue;
        }
        for (int64_t i = 0; i < count; i += width) {
          for (int64_t c = 0; c < width; ++c)
            peaks[c] = std::max(+peaks[c], MagnitudeBits(values[i + c]));
        }
      }
      const std::scoped_lock lock(mutex);
      for (int64_t c = 0; c < width; ++c)  // positive floats order as their bits do
        trailer_.scales[c] = std::max(trailer_.scales[c], BitCast<uint32_t>(ScaleFor(peaks[c])));
    });
  }

  // `count` values, whose channels start at `channel` and go up by kStep.
  template <int kStep>
  void Write(const std::byte* from, int64_t count, int64_t channel, std::byte* out) const {
    if (!job_.packing.int8) {
      std::memcpy(out, from, count * value_bytes_);
      return;
    }
    const auto* values = reinterpret_cast<const float*>(from);
    const uint32_t* scales = trailer_.scales + channel;
    auto* __restrict bytes = reinterpret_cast<int8_t*>(out);
    for (int64_t i = 0; i < count; ++i)
      bytes[i] = Quantise(values[i], BitCast<float>(scales[i * kStep]));
  }

  void WriteAll() const {
    InParts(lines_, [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        std::byte* to = values_ + line * line_values_ * value_bytes_;
        if (!last_) Write<0>(Line(line), line_values_, line / window_.rows, to);
        for (int64_t i = 0; last_ && i < line_values_; i += all_channels_) {
          Write<1>(Line(line) + i * SizeOf(job_.dtype), all_channels_, 0, to + i * value_bytes_);
        }
      }
    });
  }

  void WriteOccupied() const {
    const int64_t cell_bytes = job_.channels * SizeOf(job_.dtype);
    const int64_t columns = window_.columns;
    const int64_t rows = int64_t{job_.grid.levels()} * window_.rows;  // of [Z,rows]
    const auto for_each_cell = [&](auto visit) {
      InParts(rows, [&](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row) {
          const std::byte* cell = Line(row % window_.rows) + row / window_.rows * cell_bytes;
          for (int64_t i = row * columns; i < (row + 1) * columns;
               ++i, cell += job_.grid.levels() * cell_bytes)
            visit(row, i, cell);
        }
      });
    };
    const std::vector<std::byte> zeros(cell_bytes);
    std::vector<uint8_t> occupied(rows * columns);
    for_each_cell([&](int64_t /*row*/, int64_t i, const std::byte* cell) {
      occupied[i] = std::memcmp(cell, zeros.data(), cell_bytes) == 0 ? 0 : 1;
    });

    std::vector<uint32_t> places(occupied.size());
    std::exclusive_scan(occupied.begin(), occupied.end(), places.begin(), 0U);
    *trailer_.occupied_cells = places.back() + occupied.back();
    std::fill_n(trailer_.occupancy, format_.occupancy_words, 0);
    auto* bits = reinterpret_cast<uint8_t*>(trailer_.occupancy);
    for (size_t i = 0; i < occupied.size(); ++i) bits[i / 8] |= occupied[i] << i % 8;
    for_each_cell([&](int64_t row, int64_t i, const std::byte* cell) {
      if (occupied[i] != 0)
        Write<1>(cell, job_.channels, row / window_.rows * job_.channels,
                 values_ + places[i] * format_.cell_bytes);
    });
  }

  const PackingJob& job_;
  GridWindow window_;
  PackedFormat format_;
  const std::byte* dense_;
  std::byte* values_;
  Trailer<uint32_t> trailer_;
  ThreadPool& threads_;
  bool last_;
  int64_t all_channels_;
  int64_t line_values_;
  int64_t lines_;
  int64_t value_bytes_;
};

}  // namespace

int64_t PackScratchBytes(const PackingJob& job) {
  const PackedFormat format(job);
  const int64_t peaks = kParts * format.scales * int64_t{sizeof(int32_t)};
  if (!job.packing.sparse) return peaks;
  // A flag and a place for each cell, and one cell of zeros. The peaks are freed by then.
  return std::max(peaks, format.cells * int64_t{sizeof(uint8_t) + sizeof(uint32_t)} +
                             job.channels * SizeOf(job.dtype));
}

void Pack(const PackingJob& job, const void* dense, std::byte* buffer, ThreadPool& threads) {
  Packer(job, dense, buffer, threads).Run();
}

}  // namespace bevserve::cpu
