// What the operators' kernels take, on the CPU or the GPU. It includes nothing of PyTorch's, so
// that nvcc need not compile that.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "kernels/geometry/frustum.h"
#include "kernels/geometry/prepare_lens.h"
#include "kernels/limits.h"
#include "kernels/views.h"

namespace bevserve::training {

// The kernels read features in vectors of this many channels.
inline constexpr int kChannelMultiple = 8;

// One matrix for each camera or each sample, in fp32 or fp64 and with any strides.
struct Matrices {
  const void* data = nullptr;
  bool is_fp64 = false;
  std::array<int64_t, 4> strides{};  // of the sample, the camera, the row and the column
  int columns = 0;

  BEV_HOST_DEVICE double At(int sample, int camera, int row, int column) const {
    const int64_t index =
        sample * strides[0] + camera * strides[1] + row * strides[2] + column * strides[3];
    return is_fp64 ? static_cast<const double*>(data)[index]
                   : static_cast<const float*>(data)[index];
  }

  // The identity if there is no data.
  template <typename Affine>
  BEV_HOST_DEVICE Affine Read(int sample, int camera) const {
    Affine map;
    for (int row = 0; row < static_cast<int>(map.m.size()); ++row) {
      for (int column = 0; column < columns; ++column)
        map.m[row][column] = At(sample, camera, row, column);
    }
    return map;
  }
};

struct TraceJob {
  FrustumShape shape;  // with the cameras of all samples
  int cameras_per_sample = 0;
  ImageSize input;
  Matrices intrinsics;
  Matrices camera_to_ego;
  Matrices image_to_input;
  Matrices ego_to_grid;
  Matrices distortion;  // each is one row
  std::array<LensModel, kMaxCameras> lens_models{};
  Range depth_range;
  DepthSpacing depth_spacing = DepthSpacing::kLinear;
  DepthAlong depth_along = DepthAlong::kAxis;
  Ray* rays = nullptr;
  double* depths = nullptr;

  // As in MakeProjection(). Empty if the camera's pixels have no rays, or it is nowhere.
  BEV_HOST_DEVICE std::optional<CameraProjection> ProjectionOf(int index) const {
    const int sample = index / cameras_per_sample;
    const int camera = index % cameras_per_sample;
    const std::optional<Affine2> input_to_normalised = Inverse(
        image_to_input.Read<Affine2>(sample, camera) * intrinsics.Read<Affine2>(sample, camera));
    const std::optional<Affine3> camera_to_grid = transform_internal::IfFinite(
        ego_to_grid.Read<Affine3>(sample, camera) * camera_to_ego.Read<Affine3>(sample, camera));
    if (!input_to_normalised || !camera_to_grid) return {};
    LensCoefficients coefficients{};
    for (int i = 0; i < distortion.columns; ++i) {
      coefficients[i] = distortion.At(sample, camera, 0, i);
      if (!std::isfinite(coefficients[i])) return {};
    }
    return CameraProjection{*input_to_normalised, PrepareLens(lens_models[camera], coefficients),
                            *camera_to_grid, depth_along};
  }
};

// What pooling and its backward pass both read.
struct PoolJob {
  FrustumShape shape;  // with the cameras of all samples
  int samples = 0;
  Grid grid;
  const Ray* rays = nullptr;
  const double* depths = nullptr;
  DepthView depth;
  FeatureView features;
  bool halves_are_bf16 = false;  // in every view whose dtype is DType::kFloat16

  BEV_HOST_DEVICE int SampleOf(int camera) const { return camera / (shape.cameras / samples); }
  // The cell's index into [B,rows,columns,Z].
  BEV_HOST_DEVICE int ChannelsLastIndexOf(int sample, Cell cell) const {
    return ((sample * grid.rows() + cell.row) * grid.columns() + cell.column) * grid.levels() +
           cell.level;
  }
};

struct Gradients {
  const void* grid = nullptr;  // in, with channels last
  DType grid_dtype = DType::kFloat32;
  float* depth = nullptr;    // out, laid out as the depth is
  void* features = nullptr;  // out, with the features' layout and dtype
};

}  // namespace bevserve::training
