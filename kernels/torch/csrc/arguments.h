// Checks the operators' arguments, and turns them into jobs for either device's kernels.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "kernels/torch/csrc/jobs.h"
#include "kernels/torch/csrc/operators.h"

namespace bevserve::training {

// A job, and the tensors that it points into.
struct TraceArguments {
  TraceJob job;
  at::Tensor rays;
  at::Tensor depths;
};

// The operator trace_rays, for the device whose kernel is `run`.
TensorPair TraceRays(void (*run)(const TraceArguments&), const at::Tensor& intrinsics,
                     const at::Tensor& camera_to_ego, const at::Tensor& image_to_input,
                     const std::optional<at::Tensor>& ego_to_grid,
                     const std::optional<at::Tensor>& distortion, at::IntArrayRef lens_models,
                     at::IntArrayRef input_size, at::IntArrayRef feature_size,
                     at::ArrayRef<double> depth_range, int64_t bins, bool log_spacing,
                     bool along_ray);

Grid ReadGrid(at::ArrayRef<double> lows, at::ArrayRef<double> steps, at::IntArrayRef cells,
              bool rows_are_x, bool floor, bool bilinear);

// A job, and the dense tensors that it points into.
struct PoolArguments {
  PoolArguments(const at::Tensor& any_depth, const at::Tensor& any_features,
                const at::Tensor& any_rays, const at::Tensor& any_depths, const Grid& grid,
                std::optional<double> threshold);

  // [B,Z*C,rows,columns]
  std::array<int64_t, 4> GridSizes() const;
  // Checks it, and gives it dense, with channels last.
  at::Tensor DenseGridGradient(const at::Tensor& gradient) const;

  PoolJob job;
  at::Tensor depth;
  at::Tensor features;  // [B,N,H,W,C]
  at::Tensor rays;
  at::Tensor depths;
};

// Both 16-bit types are DType::kFloat16.
inline DType DTypeOf(const at::Tensor& tensor) {
  return tensor.scalar_type() == at::kFloat ? DType::kFloat32 : DType::kFloat16;
}

}  // namespace bevserve::training
