#include "kernels/cpu/plan.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "kernels/geometry/splat.h"
#include "kernels/limits.h"

namespace bevserve::cpu {
namespace {

struct Hit {
  uint32_t cell;
  uint16_t column;  // of the ray, in its row
  uint16_t depth;
};
static_assert(std::max(kMaxImageSide, kMaxDepthBins) <= std::numeric_limits<uint16_t>::max());

// The kept points of one row of rays, ordered by ray and then depth.
struct TracedRow {
  std::vector<Hit> hits;
  std::vector<float> shares;  // one for each hit, with a bilinear splat
  int64_t points = 0;
};

TracedRow TraceRow(const Projection& projection, int row) {
  const FrustumShape& shape = projection.shape;
  const Grid& grid = projection.grid;
  TracedRow traced;
  for (int column = 0; column < shape.width; ++column) {
    const Ray ray =
        TraceRay(projection.cameras.data(), shape, projection.input, row * shape.width + column);
    for (int depth = 0; depth < shape.depths; ++depth) {
      const size_t before = traced.hits.size();
      ForEachShare(grid, PointAt(ray, projection.depths[depth]), [&](Cell cell, float share) {
        traced.hits.push_back(
            {IndexOf(grid, cell), static_cast<uint16_t>(column), static_cast<uint16_t>(depth)});
        if (grid.splat == Splat::kBilinear) traced.shares.push_back(share);
      });
      if (traced.hits.size() > before) ++traced.points;
    }
  }
  traced.hits.shrink_to_fit();
  traced.shares.shrink_to_fit();
  return traced;
}

}  // namespace

Plan::Plan(const Projection& projection, ThreadPool& threads)
    : shape_(projection.shape),
      grid_(projection.grid),
      points_per_camera_(shape_.cameras),
      cell_starts_(grid_.cells() + 1) {
  std::vector<TracedRow> rows(static_cast<size_t>(shape_.cameras) * shape_.height);
  threads.ParallelFor(std::ssize(rows), [&](int64_t row) {
    rows[row] = TraceRow(projection, static_cast<int>(row));
  });

  // A counting sort: it is stable, so the order of each cell's sum is fixed.
  for (size_t row = 0; row < rows.size(); ++row) {
    points_per_camera_[row / shape_.height] += rows[row].points;
    for (const Hit& hit : rows[row].hits) ++cell_starts_[hit.cell + 1];
  }
  std::partial_sum(cell_starts_.begin(), cell_starts_.end(), cell_starts_.begin());
  points_.resize(cell_starts_.back());
  if (grid_.splat == Splat::kBilinear) shares_.resize(points_.size());
  std::vector<uint32_t> next = cell_starts_;
  for (int row = 0; row < std::ssize(rows); ++row) {
    for (size_t i = 0; i < rows[row].hits.size(); ++i) {
      const Hit& hit = rows[row].hits[i];
      const int ray = row * shape_.width + hit.column;
      if (!shares_.empty()) shares_[next[hit.cell]] = rows[row].shares[i];
      points_[next[hit.cell]++] = {shape_.PointOf(ray, hit.depth), static_cast<uint32_t>(ray)};
    }
  }
}

int64_t Plan::MostBuildBytes(const Projection& projection) {
  const Splat splat = projection.grid.splat;
  const int64_t share_bytes = splat == Splat::kBilinear ? 2 * sizeof(float) : 0;
  return projection.shape.points() * CornersOf(splat) *
             (int64_t{sizeof(Hit) + sizeof(Point)} + share_bytes) +
         2 * (projection.grid.cells() + 1) * int64_t{sizeof(uint32_t)};
}

int64_t Plan::bytes() const {
  return static_cast<int64_t>(cell_starts_.size() * sizeof(uint32_t) +
                              points_.size() * sizeof(Point) + shares_.size() * sizeof(float));
}

std::vector<PlanEntry> Plan::Entries() const {
  std::vector<PlanEntry> entries;
  entries.reserve(points_.size());
  for (uint32_t cell = 0; cell + 1 < cell_starts_.size(); ++cell) {
    for (uint32_t i = cell_starts_[cell]; i < cell_starts_[cell + 1]; ++i) {
      entries.push_back({cell, points_[i].index});
    }
  }
  return entries;
}

}  // namespace bevserve::cpu
