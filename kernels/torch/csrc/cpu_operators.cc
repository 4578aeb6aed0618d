// The operators on the CPU. They work in fp32, and give the same bytes on any number of threads.
#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <vector>

#include "kernels/geometry/splat.h"
#include "kernels/torch/csrc/register.h"

namespace bevserve::training {
namespace {

// Calls visit(point, cell, share) for each cell that a kept point of the ray reaches. `cell` is its
// ChannelsLastIndexOf().
template <typename Visit>
void WalkRay(const PoolJob& job, const float* weights, int ray, Visit visit) {
  const int sample = job.SampleOf(ray / job.shape.pixels());
  for (int depth = 0; depth < job.shape.depths; ++depth) {
    const uint32_t point = job.shape.PointOf(ray, depth);
    if (weights[point] < job.depth.threshold) continue;
    ForEachShare(job.grid, PointAt(job.rays[ray], job.depths[depth]), [&](Cell cell, float share) {
      visit(point, int64_t{job.ChannelsLastIndexOf(sample, cell)}, share);
    });
  }
}

struct CpuKernels {
  static void Trace(const TraceArguments& arguments) {
    const TraceJob& job = arguments.job;
    std::vector<CameraProjection> cameras;
    for (int i = 0; i < job.shape.cameras; ++i) {
      const std::optional<CameraProjection> camera = job.ProjectionOf(i);
      TORCH_CHECK_VALUE(
          camera.has_value(), "sample ", i / job.cameras_per_sample, ", camera ",
          i % job.cameras_per_sample,
          ": image_to_input x intrinsics is singular, or its calibration is not finite");
      cameras.push_back(*camera);  // NOLINT(bugprone-unchecked-optional-access): the check throws
    }
    at::parallel_for(0, job.shape.rays(), job.shape.pixels(), [&](int64_t first, int64_t end) {
      for (int64_t ray = first; ray < end; ++ray)
        job.rays[ray] = TraceRay(cameras.data(), job.shape, job.input, static_cast<int>(ray));
    });
    for (int bin = 0; bin < job.shape.depths; ++bin)
      job.depths[bin] = DepthOfBin(job.depth_range, job.depth_spacing, bin, job.shape.depths);
  }

  static at::Tensor Pool(const PoolArguments& arguments, at::ScalarType dtype,
                         at::MemoryFormat format) {
    const PoolJob& job = arguments.job;
    const at::Tensor depth = arguments.depth.to(at::kFloat);
    const at::Tensor features = arguments.features.to(at::kFloat);
    const at::Tensor sums =
        at::empty(arguments.GridSizes(), depth.options(), at::MemoryFormat::ChannelsLast).zero_();
    const auto* weights = depth.const_data_ptr<float>();
    auto* cells = sums.data_ptr<float>();
    const int64_t channels = job.features.channels;
    const int64_t rays_per_sample = job.shape.rays() / job.samples;
    at::parallel_for(0, job.samples, 1, [&](int64_t first, int64_t end) {
      for (int64_t ray = first * rays_per_sample; ray < end * rays_per_sample; ++ray) {
        const float* feature = features.const_data_ptr<float>() + ray * channels;
        WalkRay(job, weights, static_cast<int>(ray),
                [&](uint32_t point, int64_t cell, float share) {
                  const float weight = weights[point] * share;
                  for (int64_t c = 0; c < channels; ++c)
                    cells[cell * channels + c] += weight * feature[c];
                });
      }
    });
    return at::empty(sums.sizes(), sums.options().dtype(dtype), format).copy_(sums);
  }

  static TensorPair Backward(const PoolArguments& arguments, const at::Tensor& grid_gradient) {
    const PoolJob& job = arguments.job;
    const at::Tensor depth = arguments.depth.to(at::kFloat);
    const at::Tensor features = arguments.features.to(at::kFloat);
    const at::Tensor upstream = grid_gradient.to(at::kFloat);
    const at::Tensor depth_gradient = at::zeros(depth.sizes(), depth.options());
    const at::Tensor feature_gradient = at::zeros(features.sizes(), features.options());
    const auto* weights = depth.const_data_ptr<float>();
    const auto* cells = upstream.const_data_ptr<float>();
    auto* for_points = depth_gradient.data_ptr<float>();
    const int64_t channels = job.features.channels;
    at::parallel_for(0, job.shape.rays(), job.shape.width, [&](int64_t first, int64_t end) {
      for (int64_t ray = first; ray < end; ++ray) {
        const float* feature = features.const_data_ptr<float>() + ray * channels;
        float* for_feature = feature_gradient.data_ptr<float>() + ray * channels;
        WalkRay(job, weights, static_cast<int>(ray),
                [&](uint32_t point, int64_t cell, float share) {
                  const float weight = weights[point] * share;
                  float dot = 0;
                  for (int64_t c = 0; c < channels; ++c) {
                    dot += cells[cell * channels + c] * feature[c];
                    for_feature[c] += cells[cell * channels + c] * weight;
                  }
                  for_points[point] += share * dot;
                });
      }
    });
    return {depth_gradient, feature_gradient.to(arguments.features.scalar_type())};
  }
};

TORCH_LIBRARY_IMPL(bevserve, CPU, library) { RegisterOperators<CpuKernels>(library); }

}  // namespace
}  // namespace bevserve::training
