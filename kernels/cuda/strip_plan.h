// Pooling on tensor cores, with a plan that needs no sort and no wait on the host.
//
// A strip is 16 pixels of one column of a camera's features. On an upright camera their rays cross
// nearly the same cells, so what a strip adds to a tile of 4 x 4 cells is one small matrix product.
// docs/kernels.md has a figure and a glossary.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/cuda/resources.h"
#include "kernels/detail/cuda/kernel_chain.h"
#include "kernels/encoded_view.h"
#include "kernels/geometry/projection.h"
#include "kernels/views.h"

namespace bevserve::gpu {

// Whether this build has strip kernels for the current device. They need compute capability 8.0.
bool DeviceRunsStrips();

// Whether strips take this shape: a multiple of 8 channels, up to 8 million frustum points, and
// Splat::kNearest. The calibration does not matter. Makes no CUDA call.
bool StripsTakeShape(const Projection& projection, int channels);

// Whether both of those hold. The result of pooling by strips is then right for any rig. On an
// H100, strips also beat gather (Plan) at building a plan and pooling once, even with the cameras
// on their sides.
bool CanPoolStrips(const Projection& projection, int channels);

// Whether strips take the shape, and are expected to beat gather at pooling alone, as for a plan
// that is used again. It counts the softmax and the transpose that gather would need first. The
// answer depends on nothing but the arguments, whose pointers may be null. Makes no CUDA call.
bool StripsPoolFaster(const Projection& projection, const EncodedView& inputs);

// Device memory with room for the plan of any calibration, for one frustum shape and grid.
// StripPlanner fills it. Destroy it only after all work that uses it has finished, and before the
// stream that allocated it.
class StripPlan {
 public:
  struct Storage;

  static absl::StatusOr<StripPlan> AllocateAsync(const Projection& projection,
                                                 StreamContext context);

  StripPlan(StripPlan&&) noexcept;
  StripPlan& operator=(StripPlan&&) noexcept;
  ~StripPlan();

  int64_t bytes() const;
  const Storage& storage() const { return *storage_; }

  // Every kept point, in the order of Plan::Entries(). Waits on `stream`.
  absl::StatusOr<std::vector<PlanEntry>> Entries(cudaStream_t stream) const;

 private:
  StripPlan();

  std::unique_ptr<Storage> storage_;
};

// The device memory that StripPlan::AllocateAsync takes, for a shape that strips take. Makes no
// CUDA call.
int64_t StripPlanBytes(const Projection& projection);

// Builds strip plans on the GPU. For one thread at a time. It owns pinned memory, which is slow to
// allocate, so reuse it.
class StripPlanner {
 public:
  static absl::StatusOr<StripPlanner> Create();

  // Copies the calibration to pinned memory, where a build reads it when it runs on the GPU. So do
  // not stage another until that build has run. `projection` must have the plan's shape.
  void Stage(const Projection& projection);

  // Enqueues the build as one CUDA graph, and does not wait. If the stream is being captured, the
  // kernels join that graph instead, and each replay builds for the calibration last staged.
  absl::Status BuildAsync(StripPlan& plan, cudaStream_t stream);

  // How many of each camera's points are in the grid. Valid once the last build has run.
  std::vector<int64_t> points_per_camera() const;

 private:
  explicit StripPlanner(PinnedBuffer staging) : staging_(std::move(staging)) {}

  PinnedBuffer staging_;
  KernelChain chain_;
  int cameras_ = 0;
};

// Each may be null. `depth` is set to 1 if a weight is NaN or infinite, and `features` likewise.
struct StripFlags {
  PoolFlags* pool = nullptr;
  int32_t* depth = nullptr;
  int32_t* features = nullptr;
};

// The scratch that PoolAsync needs. Neither makes a CUDA call, and both read only the dtypes,
// `channels` and `depth_is_logits` of `inputs`, whose pointers may be null.
int64_t ScratchBytes(const StripPlan& plan, const EncodedView& inputs);
int64_t ScratchBytes(const Projection& projection, const EncodedView& inputs);

// Pools as the PoolAsync of pool.h does, with the same guarantees, and matches it up to rounding.
// It reads the inputs in any layout, and takes the softmax of logits itself. With logits and fp16
// features, weights under 1e-12 count as 0.
// `scratch` is device memory of ScratchBytes(), aligned to 16 bytes, which the work overwrites.
absl::Status PoolAsync(const StripPlan& plan, const EncodedView& inputs, GridView grid,
                       void* scratch, cudaStream_t stream, StripFlags flags = {});

}  // namespace bevserve::gpu
