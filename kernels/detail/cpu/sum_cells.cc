#include "kernels/detail/cpu/sum_cells.h"

#include <algorithm>
#include <array>

// Highway compiles this file once for each instruction set. Those left out are no faster for fp32.
#ifndef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (~(HWY_SSE2 | HWY_AVX2 | HWY_AVX3 | HWY_BASELINE_TARGETS))
#endif
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/detail/cpu/sum_cells.cc"
#include <hwy/foreach_target.h>
// highway.h must come after foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace bevserve::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Sums one cell's channels from `first` on, kVectors vectors at a time, which stay in registers
// over all of the cell's points. Returns the first channel that is left over.
template <int kVectors, typename Tag>
HWY_INLINE int64_t SumChannels(Tag tag, const CellRow& row, int64_t cell, int64_t first,
                               float* out) {
  constexpr auto kWidth = static_cast<int64_t>(hn::MaxLanes(Tag()));
  for (; first + kVectors * kWidth <= row.channels; first += kVectors * kWidth) {
    std::array<hn::Vec<Tag>, kVectors> sums;
    for (auto& sum : sums) sum = hn::Zero(tag);
    for (uint32_t i = row.starts[cell]; i < row.starts[cell + 1]; ++i) {
      const Plan::Point point = row.points[i];
      const float whole = row.depth == nullptr ? 1.0F : row.depth[point.index];
      if (whole < row.threshold) continue;
      const auto weight = hn::Set(tag, row.shares == nullptr ? whole : whole * row.shares[i]);
      const float* feature = row.features + point.ray * row.channels + first;
      for (int k = 0; k < kVectors; ++k)
        sums[k] = hn::Add(sums[k], hn::Mul(weight, hn::LoadU(tag, feature + k * kWidth)));
    }
    for (int k = 0; k < kVectors; ++k) hn::StoreU(sums[k], tag, out + first + k * kWidth);
  }
  return first;
}

void SumCellsWith(const CellRow& row, float* sums) {
  const hn::ScalableTag<float> wide;
  for (int64_t cell = 0; cell < row.cells; ++cell, sums += row.channels) {
    int64_t done = 0;
    if (row.channels % 80 == 0)
      done = SumChannels<80 / std::max<int>(hn::MaxLanes(wide), 8)>(wide, row, cell, done, sums);
    done = SumChannels<4>(wide, row, cell, done, sums);
    done = SumChannels<1>(wide, row, cell, done, sums);
    done = SumChannels<1>(hn::CappedTag<float, 4>(), row, cell, done, sums);
    SumChannels<1>(hn::CappedTag<float, 1>(), row, cell, done, sums);
  }
}

}  // namespace
}  // namespace bevserve::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace bevserve::cpu {

HWY_EXPORT(SumCellsWith);

void SumCells(const CellRow& row, float* sums) { HWY_DYNAMIC_DISPATCH(SumCellsWith)(row, sums); }

}  // namespace bevserve::cpu
#endif
