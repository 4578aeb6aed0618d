#include "kernels/geometry/view_transform.h"

#include <algorithm>
#include <cmath>

#include "kernels/limits.h"
#include "kernels/status_macros.h"

namespace bevserve {
namespace {

constexpr double kMaxResizeScale = 64;

}  // namespace

absl::Status Validate(const ViewTransform& view) {
  const int shorter = std::min(view.input.width, view.input.height);
  if (shorter < 1 || std::max(view.input.width, view.input.height) > kMaxImageSide) {
    return Invalid("input_size: [", view.input.height, ", ", view.input.width,
                   "] must be [height, width], each from 1 to ", kMaxImageSide);
  }
  if (view.stride < 1 || view.stride > shorter) {
    return Invalid("stride: ", view.stride, " is not between 1 and ", shorter,
                   ", the input's shorter side");
  }
  if (view.resize_scale && !(*view.resize_scale > 0 && *view.resize_scale <= kMaxResizeScale)) {
    return Invalid("resize_scale: ", *view.resize_scale, " must be above 0 and at most ",
                   kMaxResizeScale);
  }
  if (!(view.bottom_margin >= 0 && view.bottom_margin < 1)) {
    return Invalid("bottom_margin: ", view.bottom_margin, " must be at least 0 and below 1");
  }
  if (view.grid.splat == Splat::kBilinear && view.grid.rounding != Rounding::kFloor)
    return Invalid("rounding: it must be floor with splat: bilinear");
  if (view.depths.empty() || view.depths.size() > size_t{kMaxDepthBins}) {
    return Invalid("depth: has ", view.depths.size(), " bins; give 1 to ", kMaxDepthBins);
  }
  const int64_t points = view.feature_size().pixels() * static_cast<int64_t>(view.depths.size());
  if (points > kMaxFrustumPoints) {
    return Invalid("input_size, stride and depth make ", points,
                   " frustum points for each camera; the limit for a frame is ", kMaxFrustumPoints);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<double>> MakeDepths(Range range, DepthSpacing spacing) {
  const auto refuse = [&](const auto&... reason) {
    return Invalid("[", range.low, ", ", range.high, ", ", range.step, "] ", reason...);
  };
  const double count = std::ceil((range.high - range.low) / range.step - 1e-9);
  if (!std::isfinite(count) || !(range.step > 0) || count < 1 || range.low < 0) {
    return refuse("must be [low, high, step] with 0 <= low < high and step > 0");
  }
  if (count > kMaxDepthBins) return refuse("has ", count, " bins; the limit is ", kMaxDepthBins);
  const bool log = spacing == DepthSpacing::kLog;
  if (log && !(range.low > 0 && range.high - 1 > range.low)) {
    return refuse("needs 0 < low < high - 1 for log spacing");
  }
  std::vector<double> depths(static_cast<size_t>(count));
  for (int bin = 0; bin < count; ++bin)
    depths[bin] = DepthOfBin(range, spacing, bin, static_cast<int>(count));
  return depths;
}

Preprocessing PreprocessingFor(const ViewTransform& view, const Camera& camera) {
  if (camera.image_to_input) return {view.input, {view.input, 0, 0}, *camera.image_to_input};
  const double by_width = static_cast<double>(view.input.width) / camera.size.width;
  const double by_height = static_cast<double>(view.input.height) / camera.size.height;
  const double scale = view.resize_scale.value_or(
      view.fit == Fit::kWidth ? by_width : std::max(by_width, by_height));
  // The image's size is truncated while the geometry keeps the exact scale, as in training.
  ResizeCrop crop;
  crop.filter = view.resize_filter;
  crop.resized = {static_cast<int>(camera.size.width * scale),
                  static_cast<int>(camera.size.height * scale)};
  crop.left = std::max(0, crop.resized.width - view.input.width) / 2;
  crop.top = static_cast<int>((1 - view.bottom_margin) * crop.resized.height) - view.input.height;
  Affine2 image_to_input;
  image_to_input.m[0] = {scale, 0, -static_cast<double>(crop.left)};
  image_to_input.m[1] = {0, scale, -static_cast<double>(crop.top)};
  return {camera.size, crop, image_to_input};
}

}  // namespace bevserve
