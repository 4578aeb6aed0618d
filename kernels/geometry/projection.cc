#include "kernels/geometry/projection.h"

#include <optional>

#include "kernels/limits.h"
#include "kernels/status_macros.h"

namespace bevserve {
namespace {

// For numbers and arrays of numbers: the padding inside a struct would make equal keys differ.
template <typename... Values>
void AppendBytes(std::string& key, const Values&... values) {
  (key.append(reinterpret_cast<const char*>(&values), sizeof(values)), ...);
}

}  // namespace

absl::StatusOr<Projection> MakeProjection(const ViewTransform& view, const Rig& rig) {
  BEV_RETURN_IF_ERROR(Validate(view));
  BEV_RETURN_IF_ERROR(Validate(rig));
  const ImageSize features = view.feature_size();
  const FrustumShape shape{static_cast<int>(rig.cameras.size()),
                           static_cast<int>(view.depths.size()), features.height, features.width};
  if (const int64_t points = features.pixels() * shape.depths * shape.cameras;
      points > kMaxFrustumPoints) {
    return Invalid("cameras: ", shape.cameras, " of them make ", points,
                   " frustum points under this model; the limit is ", kMaxFrustumPoints);
  }
  Projection projection{shape, view.input, view.grid, view.depths, {}};
  projection.cameras.reserve(rig.cameras.size());
  for (const Camera& camera : rig.cameras) {
    const std::optional<Affine2> input_to_normalised =
        Inverse(PreprocessingFor(view, camera).image_to_input * camera.intrinsics);
    if (!input_to_normalised) {
      return Invalid(CameraLabel(projection.cameras.size(), camera.name),
                     ".intrinsics: singular once combined with the resize and crop");
    }
    projection.cameras.push_back({*input_to_normalised, camera.lens,
                                  rig.ego_to_grid * camera.camera_to_ego, view.depth_along});
  }
  return projection;
}

std::string ExactKey(const Projection& projection) {
  const auto& [shape, input, grid, depths, cameras] = projection;
  std::string key;
  key.reserve(sizeof(Projection) + depths.size() * sizeof(double) +
              cameras.size() * sizeof(CameraProjection));
  AppendBytes(key, shape.cameras, shape.depths, shape.height, shape.width, input.width,
              input.height, grid.axes, grid.rounding, grid.splat);
  for (const Axis& axis : {grid.x, grid.y, grid.z}) {
    AppendBytes(key, axis.low, axis.step, axis.cells);
  }
  for (const double depth : depths) AppendBytes(key, depth);
  for (const auto& [input_to_normalised, lens, camera_to_grid, depth_along] : cameras) {
    AppendBytes(key, input_to_normalised.m, camera_to_grid.m, depth_along, lens.model,
                lens.radial.numerator, lens.radial.denominator, lens.p1, lens.p2, lens.thin_prism,
                lens.tilt.sin_x, lens.tilt.sin_y, lens.xi, lens.alpha, lens.polynomial.terms);
  }
  return key;
}

}  // namespace bevserve
