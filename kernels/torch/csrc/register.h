// Registers the three operators for one device, given its kernels.
#pragma once

#include <torch/library.h>

#include "kernels/torch/csrc/arguments.h"

namespace bevserve::training {

// Kernels has the static functions Trace, Pool and Backward, each of which gets checked arguments.
template <typename Kernels>
void RegisterOperators(torch::Library& library) {
  using at::Tensor;
  library.impl(
      "trace_rays",
      [](const Tensor& intrinsics, const Tensor& camera_to_ego, const Tensor& image_to_input,
         const std::optional<Tensor>& ego_to_grid, const std::optional<Tensor>& distortion,
         Integers lens_models, Integers input_size, Integers feature_size, Numbers depth_range,
         int64_t bins, bool log_spacing, bool along_ray) {
        return TraceRays(Kernels::Trace, intrinsics, camera_to_ego, image_to_input, ego_to_grid,
                         distortion, lens_models, input_size, feature_size, depth_range, bins,
                         log_spacing, along_ray);
      });
  library.impl("pool", [](const Tensor& depth, const Tensor& features, const Tensor& rays,
                          const Tensor& depths, Numbers lows, Numbers steps, Integers cells,
                          bool rows_are_x, bool floor, bool bilinear,
                          std::optional<double> threshold, bool fp32_grid, bool channels_last) {
    const Grid grid = ReadGrid(lows, steps, cells, rows_are_x, floor, bilinear);
    return Kernels::Pool(
        {depth, features, rays, depths, grid, threshold},
        fp32_grid ? at::kFloat : features.scalar_type(),
        channels_last ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous);
  });
  library.impl("pool_backward", [](const Tensor& grid_gradient, const Tensor& depth,
                                   const Tensor& features, const Tensor& rays, const Tensor& depths,
                                   Numbers lows, Numbers steps, Integers cells, bool rows_are_x,
                                   bool floor, bool bilinear, std::optional<double> threshold) {
    const Grid grid = ReadGrid(lows, steps, cells, rows_are_x, floor, bilinear);
    const PoolArguments arguments(depth, features, rays, depths, grid, threshold);
    return Kernels::Backward(arguments, arguments.DenseGridGradient(grid_gradient));
  });
}

}  // namespace bevserve::training
