#include "kernels/torch/csrc/arguments.h"

#include <ATen/ops/empty.h>

#include <climits>

namespace bevserve::training {
namespace {

constexpr int64_t kRayValues = sizeof(Ray) / sizeof(double);
// CUDA's limit on the dimension of a launch that counts them.
constexpr int64_t kMaxCamerasInBatch = 65535;

void CheckDevice(const char* name, const at::Tensor& tensor, const at::Tensor& first) {
  TORCH_CHECK_VALUE(tensor.device() == first.device(), name, ": it is on ", tensor.device(),
                    ", but other arguments are on ", first.device());
}

// `tensor` is [B,N,rows,columns].
Matrices ReadMatrices(const char* name, const at::Tensor& tensor, const at::Tensor& intrinsics) {
  CheckDevice(name, tensor, intrinsics);
  TORCH_CHECK_VALUE(tensor.scalar_type() == at::kFloat || tensor.scalar_type() == at::kDouble, name,
                    ": got ", tensor.scalar_type(), "; calibration needs float32 or float64");
  return {tensor.const_data_ptr(),
          tensor.scalar_type() == at::kDouble,
          {tensor.stride(0), tensor.stride(1), tensor.stride(2), tensor.stride(3)},
          static_cast<int>(tensor.size(3))};
}

// A homogeneous matrix of `size` x `size` for each camera. Its last row may be left out.
Matrices ReadAffine(const char* name, const at::Tensor& tensor, int64_t size,
                    const at::Tensor& intrinsics) {
  TORCH_CHECK_VALUE(
      tensor.dim() == 4 && tensor.sizes().slice(0, 2) == intrinsics.sizes().slice(0, 2) &&
          (tensor.size(2) == size || tensor.size(2) == size - 1) && tensor.size(3) == size,
      name, ": got the shape ", tensor.sizes(), "; give [B, N, ", size, ", ", size,
      "], with the same samples and cameras throughout");
  return ReadMatrices(name, tensor, intrinsics);
}

Matrices ReadEgoToGrid(const at::Tensor& tensor, const at::Tensor& intrinsics) {
  const int64_t samples = intrinsics.size(0);
  TORCH_CHECK_VALUE(
      tensor.sizes().equals({samples, 4, 4}) || tensor.sizes().equals({samples, 3, 3}),
      "ego_to_grid: got the shape ", tensor.sizes(), "; give [", samples,
      ", 4, 4], or its linear part alone");
  return ReadMatrices("ego_to_grid", tensor.unsqueeze(1).expand({-1, intrinsics.size(1), -1, -1}),
                      intrinsics);
}

Matrices ReadDistortion(const at::Tensor& tensor, const at::Tensor& intrinsics) {
  TORCH_CHECK_VALUE(
      tensor.dim() == 3 && tensor.sizes().slice(0, 2) == intrinsics.sizes().slice(0, 2) &&
          tensor.size(2) <= int64_t{std::tuple_size_v<LensCoefficients>},
      "distortion: got the shape ", tensor.sizes(), "; give [B, N, K], with K up to 14");
  return ReadMatrices("distortion", tensor.unsqueeze(2), intrinsics);
}

FrustumShape ShapeOf(int64_t cameras, int64_t depths, int64_t height, int64_t width) {
  const int64_t points = cameras * depths * height * width;
  TORCH_CHECK_VALUE(points > 0 && points <= kMaxFrustumPoints && cameras <= kMaxCamerasInBatch,
                    "the batch has ", cameras, " cameras and ", points,
                    " frustum points; give 1 to ", kMaxCamerasInBatch, " and 1 to ",
                    kMaxFrustumPoints);
  return {static_cast<int>(cameras), static_cast<int>(depths), static_cast<int>(height),
          static_cast<int>(width)};
}

// Dense, and aligned for the kernels' 16-byte loads.
at::Tensor Dense(const at::Tensor& tensor) {
  const at::Tensor dense = tensor.contiguous();
  return reinterpret_cast<uintptr_t>(dense.const_data_ptr()) % 16 == 0 ? dense : dense.clone();
}

}  // namespace

TensorPair TraceRays(void (*run)(const TraceArguments&), const at::Tensor& intrinsics,
                     const at::Tensor& camera_to_ego, const at::Tensor& image_to_input,
                     const std::optional<at::Tensor>& ego_to_grid,
                     const std::optional<at::Tensor>& distortion, at::IntArrayRef lens_models,
                     at::IntArrayRef input_size, at::IntArrayRef feature_size,
                     at::ArrayRef<double> depth_range, int64_t bins, bool log_spacing,
                     bool along_ray) {
  TraceJob job;
  job.intrinsics = ReadAffine("intrinsics", intrinsics, 3, intrinsics);
  job.camera_to_ego = ReadAffine("camera_to_ego", camera_to_ego, 4, intrinsics);
  job.image_to_input = ReadAffine("image_to_input", image_to_input, 3, intrinsics);
  if (ego_to_grid) job.ego_to_grid = ReadEgoToGrid(*ego_to_grid, intrinsics);
  if (distortion) job.distortion = ReadDistortion(*distortion, intrinsics);
  const int64_t samples = intrinsics.size(0);
  const int64_t cameras = intrinsics.size(1);
  TORCH_CHECK_VALUE(cameras <= kMaxCameras, "intrinsics: got ", cameras,
                    " cameras; a rig has up to ", kMaxCameras);
  const auto lenses = static_cast<int64_t>(lens_models.size());
  TORCH_CHECK_VALUE(lenses == 1 || lenses == cameras, "lens: got ", lenses, " models for ", cameras,
                    " cameras");
  for (int64_t i = 0; i < cameras; ++i)
    job.lens_models[i] = static_cast<LensModel>(lens_models[i % lenses]);
  job.shape = ShapeOf(samples * cameras, bins, feature_size.at(0), feature_size.at(1));
  job.cameras_per_sample = static_cast<int>(cameras);
  job.input = {static_cast<int>(input_size.at(1)), static_cast<int>(input_size.at(0))};
  job.depth_range = {depth_range.at(0), depth_range.at(1), depth_range.at(2)};
  job.depth_spacing = log_spacing ? DepthSpacing::kLog : DepthSpacing::kLinear;
  job.depth_along = along_ray ? DepthAlong::kRay : DepthAlong::kAxis;

  const at::TensorOptions options = intrinsics.options().dtype(at::kDouble);
  const at::Tensor rays =
      at::empty({samples, cameras, job.shape.height, job.shape.width, kRayValues}, options);
  const at::Tensor depths = at::empty({bins}, options);
  job.rays = static_cast<Ray*>(rays.data_ptr());
  job.depths = depths.data_ptr<double>();
  run({job, rays, depths});
  return {rays, depths};
}

Grid ReadGrid(at::ArrayRef<double> lows, at::ArrayRef<double> steps, at::IntArrayRef cells,
              bool rows_are_x, bool floor, bool bilinear) {
  const auto axis = [&](size_t i) {
    TORCH_CHECK_VALUE(cells.at(i) >= 1 && cells[i] <= kMaxCellsPerAxis, "grid: an axis has ",
                      cells[i], " cells; give 1 to ", kMaxCellsPerAxis);
    return Axis{lows.at(i), steps.at(i), static_cast<int>(cells[i])};
  };
  return {axis(0),
          axis(1),
          axis(2),
          rows_are_x ? Axes::kXY : Axes::kYX,
          floor || bilinear ? Rounding::kFloor : Rounding::kTruncate,
          bilinear ? Splat::kBilinear : Splat::kNearest};
}

PoolArguments::PoolArguments(const at::Tensor& any_depth, const at::Tensor& any_features,
                             const at::Tensor& any_rays, const at::Tensor& any_depths,
                             const Grid& grid, std::optional<double> threshold) {
  TORCH_CHECK_VALUE(any_rays.dim() == 5 && any_rays.size(4) == kRayValues && any_depths.dim() == 1,
                    "rays and depths: give what trace_rays returned");
  const int64_t samples = any_rays.size(0);
  job.shape =
      ShapeOf(samples * any_rays.size(1), any_depths.size(0), any_rays.size(2), any_rays.size(3));
  const auto sizes_with = [&](int64_t planes) {
    return std::array<int64_t, 5>{samples, any_rays.size(1), planes, job.shape.height,
                                  job.shape.width};
  };
  const auto depth_sizes = sizes_with(job.shape.depths);
  TORCH_CHECK_VALUE(any_depth.sizes().equals(depth_sizes), "depth: got the shape ",
                    any_depth.sizes(), "; the calibration and the settings make [B, N, D, H, W] ",
                    at::IntArrayRef(depth_sizes));
  TORCH_CHECK_VALUE(
      any_features.dim() == 5 && any_features.sizes().equals(sizes_with(any_features.size(2))),
      "features: got the shape ", any_features.sizes(), "; give [B, N, C, H, W], beside depth's ",
      any_depth.sizes());
  const int64_t channels = any_features.size(2);
  TORCH_CHECK_VALUE(channels > 0 && channels <= kMaxChannels && channels % kChannelMultiple == 0,
                    "features: got ", channels, " channels; give a multiple of ", kChannelMultiple,
                    ", up to ", kMaxChannels);
  const at::ScalarType dtype = any_features.scalar_type();
  TORCH_CHECK_VALUE(dtype == at::kFloat || dtype == at::kHalf || dtype == at::kBFloat16,
                    "features: got ", dtype, "; give float32, float16 or bfloat16");
  CheckDevice("depth", any_depth, any_features);
  CheckDevice("the calibration", any_rays, any_features);
  CheckDevice("depths", any_depths, any_features);
  // The plan numbers a batch's cells in 31 bits, and pads each level with up to 31 more.
  const int64_t ranks = samples * (grid.cells() + int64_t{31} * grid.levels());
  TORCH_CHECK_VALUE(grid.cells() <= kMaxCells && ranks < INT_MAX, "grid: ", samples, " samples of ",
                    grid.cells(), " cells are too many; the limits are ", kMaxCells,
                    " for one and 2^31 in all");

  features = Dense(any_features.permute({0, 1, 3, 4, 2}));
  depth = (any_depth.scalar_type() == dtype ? any_depth : any_depth.to(at::kFloat)).contiguous();
  rays = any_rays.contiguous();
  depths = any_depths.contiguous();
  job.samples = static_cast<int>(samples);
  job.grid = grid;
  job.rays = reinterpret_cast<const Ray*>(rays.const_data_ptr<double>());
  job.depths = depths.const_data_ptr<double>();
  job.depth = {depth.const_data_ptr(), DTypeOf(depth),
               static_cast<float>(threshold.value_or(kNoThreshold))};
  job.features = {features.const_data_ptr(), DTypeOf(features), static_cast<int>(channels)};
  job.halves_are_bf16 = dtype == at::kBFloat16;
}

std::array<int64_t, 4> PoolArguments::GridSizes() const {
  return {job.samples, int64_t{job.grid.levels()} * job.features.channels, job.grid.rows(),
          job.grid.columns()};
}

at::Tensor PoolArguments::DenseGridGradient(const at::Tensor& gradient) const {
  CheckDevice("grid_gradient", gradient, features);
  TORCH_CHECK_VALUE(
      gradient.sizes().equals(GridSizes()) && (gradient.scalar_type() == at::kFloat ||
                                               gradient.scalar_type() == features.scalar_type()),
      "grid_gradient: it must have the grid's shape and dtype");
  return Dense(gradient.permute({0, 2, 3, 1}));
}

}  // namespace bevserve::training
