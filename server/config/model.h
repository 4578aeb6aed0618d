#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/geometry/view_transform.h"

namespace bevserve {

enum class Encoder : uint8_t { kNone, kColour };

// The order of the planes that a network expects. The colour encoder always gives red first.
enum class ColourOrder : uint8_t { kRgb, kBgr };

// A model's keys, as its entry and its preset gave them.
struct ModelSettings {
  ImageSize input_size;
  Fit fit = Fit::kCover;
  std::optional<double> resize_scale;
  double bottom_margin = 0;
  ColourOrder colour_order = ColourOrder::kRgb;
  Encoder encoder = Encoder::kNone;
  int stride = 0;
  Range depth;
  DepthSpacing depth_spacing = DepthSpacing::kLinear;
  Range x_range;
  Range y_range;
  Range z_range;
  Axes axes = Axes::kYX;
  Rounding rounding = Rounding::kTruncate;
};

struct Model {
  std::string name;
  ModelSettings settings;
  ViewTransform view;
  std::string hash;  // of the settings
};

// An error names the key.
absl::StatusOr<Model> MakeModel(std::string name, const ModelSettings& settings);

// The error lists the models that there are.
absl::StatusOr<const Model*> FindModel(const std::vector<Model>& models, std::string_view name);

}  // namespace bevserve
