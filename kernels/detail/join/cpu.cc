#include "kernels/detail/join/cpu.h"

#include <vector>

#include "kernels/detail/cpu/scalar.h"

namespace bevserve::cpu {
namespace {

PoolFlags JoinRow(const JoinJob& job, int grid, int row) {
  const GridShape& shape = job.shape;
  const GridStrides& from = job.source_strides;
  const GridStrides& to = job.joined_strides;
  const JoinSource& source = job.sources[grid];
  const auto load = [&](int64_t index) {
    return LoadAsFloat(source.data, job.source_dtype, index);
  };
  const int first_cell = row * shape.columns;
  std::vector<BilinearTaps> taps(shape.columns);
  for (int i = 0; i < shape.columns; ++i) taps[i] = TapsFor(source, shape, first_cell + i);

  PoolFlags flags;
  for (int level = 0; level < shape.levels; ++level) {
    for (int channel = 0; channel < shape.channels; ++channel) {
      const int64_t source_plane = level * from.level + channel * from.channel;
      const int64_t joined_plane = grid * to.grid + level * to.level + channel * to.channel;
      for (int i = 0; i < shape.columns; ++i) {
        const float value = Blend(taps[i], source_plane, from.cell, load);
        FlagIfNotFinite(value, job.joined_dtype, flags);
        StoreFloat(value, job.joined, job.joined_dtype, joined_plane + (first_cell + i) * to.cell);
      }
    }
  }
  return flags;
}

}  // namespace

void JoinGrids(const JoinJob& job, PoolFlags& flags, ThreadPool& threads) {
  const int rows = job.shape.rows;
  std::vector<PoolFlags> of_rows(int64_t{job.count} * rows);
  threads.ParallelFor(std::ssize(of_rows), [&](int64_t i) {
    of_rows[i] = JoinRow(job, static_cast<int>(i / rows), static_cast<int>(i % rows));
  });
  for (const PoolFlags& found : of_rows) {
    flags.non_finite |= found.non_finite;
    flags.overflow |= found.overflow;
  }
}

}  // namespace bevserve::cpu
