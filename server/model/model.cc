#include "server/model/model.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <format>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "common/quote.h"
#include "kernels/status_macros.h"
#include "server/core/sha256.h"
#include "server/model/networks.h"

namespace bevserve {
namespace {

constexpr size_t kLongestName = 64;

// The text that a model's hash is made from. Clients keep hashes, so it must never change for
// existing settings: a new key adds a line
// only when it is not at its default.
std::string CanonicalText(const ModelSettings& s) {
  const auto range = [](Range r) { return std::format("{} {} {}", r.low, r.high, r.step); };
  return std::format(
      "input_size {} {}\nfit {}\nresize_scale {}\nbottom_margin {}\ncolour_order {}\nencoder {}\n"
      "stride {}\ndepth {}\ndepth_spacing {}\nx {}\ny {}\nz {}\naxes {}\nrounding {}\n",
      s.input_size.height, s.input_size.width, s.fit == Fit::kCover ? "cover" : "width",
      s.resize_scale.value_or(0), s.bottom_margin,
      s.colour_order == ColourOrder::kRgb ? "rgb" : "bgr",
      s.encoder == Encoder::kColour ? "colour" : "none", s.stride, range(s.depth),
      s.depth_spacing == DepthSpacing::kLinear ? "linear" : "log", range(s.x_range),
      range(s.y_range), range(s.z_range), s.axes == Axes::kYX ? "yx" : "xy",
      s.rounding == Rounding::kTruncate ? "truncate" : "floor");
}

std::string WithOptionalKeys(std::string text, const ModelSettings& s) {
  if (s.encoder == Encoder::kNetwork) {
    const auto planes = [](std::array<float, 3> v) {
      return std::format("{} {} {}", v[0], v[1], v[2]);
    };
    absl::StrAppend(&text, "network ", CanonicalText(s.encoder_network), "\nmean ", planes(s.mean),
                    "\ndeviation ", planes(s.deviation), "\n");
  }
  for (const auto& [place, lines] : s.step_hash_texts) text += lines;
  if (s.splat == Splat::kBilinear) text += "splat bilinear\n";
  if (s.depth_along == DepthAlong::kRay) text += "depth_along ray\n";
  if (s.depth_threshold) text += std::format("depth_threshold {}\n", *s.depth_threshold);
  if (s.resize_filter == ResizeFilter::kBilinear) text += "resize_filter bilinear\n";
  return text;
}

// torchvision's are for values in 0..1. A mean of 0 and a deviation of 1 leave 0..255 as it is.
absl::Status CheckNormalisation(const ModelSettings& s) {
  const auto refuse = [](const char* key, std::array<float, 3> values) {
    for (float& value : values) value *= 255;
    return Invalid(key,
                   ": it seems to be for pixels in 0..1, but the server's are in 0..255; give [",
                   absl::StrJoin(values, ", "), "]");
  };
  absl::Status status;
  if (std::ranges::max(s.deviation) < 1) status = refuse("deviation", s.deviation);
  if (std::ranges::min(s.mean) <= 0 || std::ranges::max(s.mean) >= 1) return status;
  return Invalid(refuse("mean", s.mean).message(), status.ok() ? "" : ". ", status.message());
}

absl::Status CheckEncoder(const ModelSettings& s) {
  for (size_t plane = 0; plane < 3; ++plane) {
    if (!std::isfinite(s.mean[plane] / s.deviation[plane]) || !(s.deviation[plane] > 0)) {
      return Invalid("deviation: every value must be above 0");
    }
  }
  if (s.encoder != Encoder::kColour) return absl::OkStatus();
  if (s.channels != 0 && s.channels != kColourChannels) {
    return Invalid("channels: the colour encoder gives ", kColourChannels);
  }
  if (s.input_size.width % s.stride == 0 && s.input_size.height % s.stride == 0)
    return absl::OkStatus();
  return Invalid("stride: ", s.stride, " must divide input_size for the colour encoder");
}

// A frame's inputs are told apart by name alone.
absl::Status CheckInputNames(const ModelSettings& s) {
  std::set<std::string_view> taken;
  if (s.encoder_network.takes(InputSource::kPoints)) taken.insert(kPointsName);
  for (const ExtraInput& input : s.encoder_network.inputs) {
    if (input.source <= InputSource::kCalibration && !taken.insert(input.name).second)
      return Invalid("encoder: inputs: the name ", input.name, " is taken");
  }
  for (size_t i = 0; s.head && i < s.head->inputs.size(); ++i) {
    if (taken.contains(s.head->inputs[i].name))
      return Invalid("head: inputs: the name ", s.head->inputs[i].name, " is taken by the encoder");
  }
  return absl::OkStatus();
}

absl::Status ResolveLookingBack(ModelSettings& s) {
  const bool is_stereo = s.encoder_network.looks_back();
  const bool head_looks_back = s.head && s.head->looks_back();
  if (!s.history) {
    if (!is_stereo && !head_looks_back) return absl::OkStatus();
    return Invalid(is_stereo ? "encoder" : "head",
                   ": an input from the earlier frame needs `history`, if only {frames: 0}");
  }
  s.history->is_stereo = is_stereo;
  s.history->head_looks_back = head_looks_back;
  s.history->head_takes_time = s.head && s.head->takes(InputSource::kTimeStep);
  if (s.history->places() > 0) return absl::OkStatus();
  return Invalid(
      "history: frames: 0 is only for an encoder or a head with an input from the earlier frame");
}

}  // namespace

std::vector<const NetworkSettings*> ModelSettings::networks() const {
  std::vector<const NetworkSettings*> all;
  if (encoder == Encoder::kNetwork) all.push_back(&encoder_network);
  if (grid_network) all.push_back(&*grid_network);
  if (head) all.push_back(&*head);
  return all;
}

bool Model::has_state() const {
  return settings.history || (head && std::ranges::any_of(head->offers, &OutputOffer::is_stateful));
}

bool Model::RunsHeadFor(const Frame& frame) const {
  return frame.runs_head() ||
         (frame.joins_grids && settings.history && settings.history->has_memory());
}

std::vector<const Network*> Model::NetworksOn(size_t device) const {
  std::vector<const Network*> all;
  if (encoder) all.push_back(encoder->copies[device].get());
  if (grid_network) all.push_back(grid_network->copies[device].get());
  if (head) all.push_back(head->copies[device].get());
  return all;
}

absl::Status CheckName(std::string_view name) {
  const bool plain = std::ranges::all_of(
      name, [](char c) { return absl::ascii_isalnum(c) || c == '.' || c == '_' || c == '-'; });
  if (plain && !name.empty() && name.size() <= kLongestName) return absl::OkStatus();
  return Invalid(Quote(name), " must be 1 to ", kLongestName,
                 " letters, digits, dots, underscores and hyphens");
}

absl::StatusOr<Model> MakeModel(std::string name, ModelSettings settings) {
  BEV_RETURN_IF_ERROR(Within("name: ", CheckName(name)));
  ViewTransform view{.input = settings.input_size,
                     .fit = settings.fit,
                     .resize_scale = settings.resize_scale,
                     .bottom_margin = settings.bottom_margin,
                     .stride = settings.stride,
                     .depth_along = settings.depth_along,
                     .resize_filter = settings.resize_filter};
  BEV_ASSIGN_OR_RETURN(view.depths,
                       Within("depth: ", MakeDepths(settings.depth, settings.depth_spacing)));
  BEV_ASSIGN_OR_RETURN(
      view.grid, Within("grid.", MakeGrid(settings.x_range, settings.y_range, settings.z_range,
                                          settings.axes, settings.rounding)));
  view.grid.splat = settings.splat;
  if (settings.splat == Splat::kBilinear) view.grid.rounding = Rounding::kFloor;
  BEV_RETURN_IF_ERROR(Validate(view));
  if (const double least = settings.depth_threshold.value_or(0); !(least >= 0 && least <= 1))
    return Invalid("depth_threshold: ", least, " must be from 0 to 1, as a depth's weight is");
  BEV_RETURN_IF_ERROR(CheckEncoder(settings));
  BEV_RETURN_IF_ERROR(CheckNormalisation(settings));
  BEV_RETURN_IF_ERROR(CheckInputNames(settings));
  BEV_RETURN_IF_ERROR(ResolveLookingBack(settings));
  if (!settings.after_head.empty() && !settings.head)
    return Invalid(settings.after_head.front().key, ": they need a `head`");
  if (settings.strict_cameras.value_or(false) && settings.cameras.empty())
    return Invalid("strict_cameras: it needs `cameras`");
  return Model{std::move(name), settings, std::move(view),
               Sha256(WithOptionalKeys(CanonicalText(settings), settings))};
}

absl::StatusOr<const Model*> FindModel(const std::vector<Model>& models, std::string_view name) {
  const auto found = std::ranges::find(models, name, &Model::name);
  if (found != models.end()) return &*found;
  std::vector<std::string_view> names(models.size());
  std::ranges::transform(models, names.begin(), &Model::name);
  return NoSuchModel(name, names);
}

absl::Status NoSuchModel(std::string_view name, std::span<const std::string_view> known) {
  // Many models would pass gRPC's limit on the size of a status.
  return absl::NotFoundError(
      absl::StrCat(Quote(name), " is not among ", Printable(absl::StrJoin(known, ", "))));
}

}  // namespace bevserve
