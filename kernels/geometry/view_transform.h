#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/geometry/frustum.h"
#include "kernels/geometry/grid.h"
#include "kernels/geometry/image.h"
#include "kernels/geometry/rig.h"

namespace bevserve {

// Scale an image until it covers the input, or until their widths agree.
enum class Fit : uint8_t { kCover, kWidth };

// All that a model fixes about the way from an image to the grid.
struct ViewTransform {
  ImageSize input;
  Fit fit = Fit::kCover;
  std::optional<double> resize_scale;  // overrides `fit`
  double bottom_margin = 0;            // the share of the resized image left below the crop
  int stride = 1;                      // input pixels to a feature pixel
  std::vector<double> depths;          // metres
  Grid grid;
  DepthAlong depth_along = DepthAlong::kAxis;
  ResizeFilter resize_filter = ResizeFilter::kBicubic;

  ImageSize feature_size() const { return {input.width / stride, input.height / stride}; }
};

// Errors name the key as models.yaml spells it.
absl::Status Validate(const ViewTransform& view);

// Linear bins are low, low + step, ... below high. Log spacing keeps their number and runs from
// low to high - 1, as BEVDet's `sid` does.
absl::StatusOr<std::vector<double>> MakeDepths(Range range,
                                               DepthSpacing spacing = DepthSpacing::kLinear);

// How one camera's image becomes the network's input.
struct Preprocessing {
  ImageSize expected;  // the size of image to supply
  ResizeCrop crop;
  Affine2 image_to_input;
};

Preprocessing PreprocessingFor(const ViewTransform& view, const Camera& camera);

}  // namespace bevserve
