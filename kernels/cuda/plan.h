#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/cuda/resources.h"
#include "kernels/geometry/projection.h"
#include "kernels/views.h"

namespace bevserve::gpu {

// The gather kernel's index of which frustum points fall in which cell, in device memory. It is
// immutable: once the work that builds it has run, any streams may use it at once. Destroy it only
// after that use has finished, and before the stream that built it.
class Plan {
 public:
  struct Storage;

  Plan(Plan&&) noexcept;
  Plan& operator=(Plan&&) noexcept;
  ~Plan();

  // The device memory that building this calibration's plan takes, the plan's own included. Makes
  // no CUDA call.
  static int64_t TypicalBytes(const Projection& projection);

  const FrustumShape& shape() const;
  const Grid& grid() const;
  // Empty for a plan from PlanBuilder::BuildAsync.
  const std::vector<int64_t>& points_per_camera() const { return points_per_camera_; }
  int64_t bytes() const;
  const Storage& storage() const { return *storage_; }

  // Every kept point, ordered by cell, then ray, then depth: the same as cpu::Plan::Entries().
  // Waits on `stream`.
  absl::StatusOr<std::vector<PlanEntry>> Entries(cudaStream_t stream) const;

 private:
  friend class PlanBuilder;
  explicit Plan(std::unique_ptr<Storage> storage);

  std::vector<int64_t> points_per_camera_;
  std::unique_ptr<Storage> storage_;
};

// Builds gather plans on the GPU. For one thread at a time. It owns pinned memory, which is slow to
// allocate, so reuse it.
class PlanBuilder {
 public:
  static absl::StatusOr<PlanBuilder> Create();

  // Enqueues the build, and does not wait. The calibration goes through pinned memory, so do not
  // start another build until this one has run. `projection` need not outlive the call.
  absl::StatusOr<Plan> BuildAsync(const Projection& projection, StreamContext context);

  // How many of each camera's points are in the grid. Valid once the last build has run.
  std::vector<int64_t> points_per_camera() const;

  // Builds a plan, and waits for it.
  absl::StatusOr<Plan> Build(const Projection& projection, StreamContext context);

 private:
  PlanBuilder(PinnedBuffer staging, Event built)
      : staging_(std::move(staging)), built_(std::move(built)) {}

  PinnedBuffer staging_;
  Event built_;
  int cameras_ = 0;
};

}  // namespace bevserve::gpu
