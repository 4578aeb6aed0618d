#pragma once

#include <cstdint>
#include <vector>

#include "kernels/cpu/thread_pool.h"
#include "kernels/geometry/projection.h"
#include "kernels/views.h"

namespace bevserve::cpu {

// Which frustum points fall in which cell. Immutable, so threads may share it.
class Plan {
 public:
  struct Point {
    uint32_t index;
    uint32_t ray;
  };

  Plan(const Projection& projection, ThreadPool& threads);

  // The memory that the constructor takes, the plan's own included, if every point is in the grid.
  static int64_t MostBuildBytes(const Projection& projection);

  const FrustumShape& shape() const { return shape_; }
  const Grid& grid() const { return grid_; }
  const std::vector<int64_t>& points_per_camera() const { return points_per_camera_; }
  int64_t bytes() const;

  // Every kept point, ordered by cell, then ray, then depth.
  std::vector<PlanEntry> Entries() const;

 private:
  friend class RowPooler;

  FrustumShape shape_;
  Grid grid_;
  std::vector<int64_t> points_per_camera_;
  std::vector<uint32_t> cell_starts_;  // cell i owns points_[cell_starts_[i], cell_starts_[i + 1])
  std::vector<Point> points_;
  std::vector<float> shares_;  // of each of `points_`, or empty if they are all 1
};

}  // namespace bevserve::cpu
