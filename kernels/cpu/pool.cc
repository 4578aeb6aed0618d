#include "kernels/cpu/pool.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstddef>
#include <limits>
#include <vector>

#include "kernels/detail/cpu/convert.h"
#include "kernels/detail/cpu/sum_cells.h"

namespace bevserve::cpu {
namespace {

// fp32 values: the caller's own if they are fp32 already, or else a widened copy.
class FloatArray {
 public:
  FloatArray(const void* data, DType dtype, int64_t count)
      : data_(static_cast<const float*>(data)) {
    if (data == nullptr || dtype == DType::kFloat32) return;
    copy_.resize(count);
    ToFloat(data, dtype, count, copy_.data());
    data_ = copy_.data();
  }

  const float* data() const { return data_; }

 private:
  const float* data_;
  std::vector<float> copy_;
};

}  // namespace

// Pools one row of cells at a time. Threads may work on different rows at once.
class RowPooler {
 public:
  RowPooler(const Plan& plan, DepthView depth, FeatureView features, GridView out)
      : plan_(plan),
        depth_(depth.data, depth.dtype, plan.shape().points()),
        threshold_(depth.threshold),
        features_(features.data, features.dtype, int64_t{plan.shape().rays()} * features.channels),
        channels_(features.channels),
        columns_(plan.grid().columns()),
        out_(out) {}

  // `row` indexes [Z,rows].
  void Run(int64_t row) {
    std::vector<float> sums(columns_ * channels_);
    SumCells({&plan_.cell_starts_[row * columns_], columns_, plan_.points_.data(),
              plan_.shares_.empty() ? nullptr : plan_.shares_.data(), depth_.data(), threshold_,
              features_.data(), channels_},
             sums.data());
    Inspect(sums);
    Store(row, sums);
  }

  PoolFlags flags() const { return {non_finite_ ? 1 : 0, overflow_ ? 1 : 0}; }

 private:
  void Inspect(const std::vector<float>& sums) {
    const float limit =
        out_.dtype == DType::kFloat16 ? kFloat16Overflow : std::numeric_limits<float>::infinity();
    const auto unfit = [limit](float sum) { return !(std::abs(sum) < limit); };
    int any = 0;  // a loop with no early exit vectorises
    for (const float sum : sums) any |= unfit(sum) ? 1 : 0;
    if (any == 0) return;
    for (const float sum : sums) {
      if (unfit(sum)) (std::isfinite(sum) ? overflow_ : non_finite_) = true;
    }
  }

  void Store(int64_t index, const std::vector<float>& sums) const {
    const Grid& grid = plan_.grid();
    const int64_t level = index / grid.rows();
    const int64_t row = index % grid.rows();
    if (out_.layout == Layout::kChannelsLast) {
      for (int64_t column = 0; column < columns_; ++column) {
        Write(&sums[column * channels_], channels_,
              ((row * columns_ + column) * grid.levels() + level) * channels_);
      }
      return;
    }
    std::vector<float> line(columns_);
    for (int64_t c = 0; c < channels_; ++c) {
      for (int64_t column = 0; column < columns_; ++column) {
        line[column] = sums[column * channels_ + c];
      }
      Write(line.data(), columns_, ((level * channels_ + c) * grid.rows() + row) * columns_);
    }
  }

  void Write(const float* values, int64_t count, int64_t offset) const {
    FromFloat(values, count, out_.dtype,
              static_cast<std::byte*>(out_.data) + offset * SizeOf(out_.dtype));
  }

  const Plan& plan_;
  FloatArray depth_;
  float threshold_;
  FloatArray features_;
  int64_t channels_;
  int64_t columns_;
  GridView out_;
  std::atomic<bool> non_finite_ = false;
  std::atomic<bool> overflow_ = false;
};

PoolFlags Pool(const Plan& plan, DepthView depth, FeatureView features, GridView grid,
               ThreadPool& threads) {
  RowPooler pooler(plan, depth, features, grid);
  threads.ParallelFor(int64_t{plan.grid().levels()} * plan.grid().rows(),
                      [&](int64_t row) { pooler.Run(row); });
  return pooler.flags();
}

}  // namespace bevserve::cpu
