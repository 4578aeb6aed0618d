// Which kernel is quicker once its plan is built. The rules come from pool_bench, on an H200.
#include <algorithm>
#include <cmath>

#include "kernels/cuda/strip_plan.h"

namespace bevserve::gpu {
namespace {

// With fewer frustum points, gather's single launch beats the two of strips. In fp32 each of
// strips' products takes six times the MMAs.
constexpr int64_t kLeastFp16Points = 750'000;
constexpr int64_t kLeastFp32Points = 2'500'000;

// Whether, seen from above, the rays of each column of pixels stay close together.
bool IsUpright(const CameraProjection& camera) {
  constexpr double kLeastCosine = 0.87;  // 30 degrees of pitch or roll
  const Vec3 down = ApplyLinear(camera.camera_to_grid, {0, 1, 0});
  return IsPerspective(camera.lens.model) &&
         std::abs(down.z) >= kLeastCosine * std::hypot(down.x, down.y, down.z);
}

}  // namespace

bool StripsPoolFaster(const Projection& projection, const EncodedView& inputs) {
  // Otherwise a strip crosses many tiles with a few rays each, and most of each product is zeros.
  if (projection.grid.levels() > 2 || !std::ranges::all_of(projection.cameras, IsUpright))
    return false;
  if (!StripsTakeShape(projection, inputs.channels)) return false;
  if (inputs.depth_is_logits || inputs.features.strides.plane != 1) return true;
  const bool halves = inputs.features.dtype == DType::kFloat16;
  return projection.shape.points() >= (halves ? kLeastFp16Points : kLeastFp32Points);
}

}  // namespace bevserve::gpu
