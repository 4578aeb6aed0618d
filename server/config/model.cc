#include "server/config/model.h"

#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <format>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "kernels/quote.h"
#include "kernels/status_macros.h"

namespace bevserve {
namespace {

constexpr size_t kLongestName = 64;

// Names become metric labels, and words on command lines.
absl::Status CheckName(std::string_view name) {
  const bool plain = std::ranges::all_of(
      name, [](char c) { return absl::ascii_isalnum(c) || c == '.' || c == '_' || c == '-'; });
  if (plain && !name.empty() && name.size() <= kLongestName) return absl::OkStatus();
  return Invalid("name: ", Quote(name), " must be 1 to ", kLongestName,
                 " letters, digits, dots, underscores and hyphens");
}

// Clients keep hashes, so this text must never change for existing settings: a new key adds a line
// only when it is not at its default.
std::string CanonicalText(const ModelSettings& s) {
  const auto range = [](Range r) { return std::format("{} {} {}", r.low, r.high, r.step); };
  return std::format(
      "input_size {} {}\nfit {}\nresize_scale {}\nbottom_margin {}\ncolour_order {}\nencoder {}\n"
      "stride {}\ndepth {}\ndepth_spacing {}\nx {}\ny {}\nz {}\naxes {}\nrounding {}\n",
      s.input_size.height, s.input_size.width, s.fit == Fit::kCover ? "cover" : "width",
      s.resize_scale.value_or(0), s.bottom_margin,
      s.colour_order == ColourOrder::kRgb ? "rgb" : "bgr",
      s.encoder == Encoder::kNone ? "none" : "colour", s.stride, range(s.depth),
      s.depth_spacing == DepthSpacing::kLinear ? "linear" : "log", range(s.x_range),
      range(s.y_range), range(s.z_range), s.axes == Axes::kYX ? "yx" : "xy",
      s.rounding == Rounding::kTruncate ? "truncate" : "floor");
}

std::string Sha256(std::string_view text) {
  std::array<char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return absl::BytesToHexString({digest.data(), digest.size()});
}

}  // namespace

absl::StatusOr<Model> MakeModel(std::string name, const ModelSettings& settings) {
  BEV_RETURN_IF_ERROR(CheckName(name));
  ViewTransform view{.input = settings.input_size,
                     .fit = settings.fit,
                     .resize_scale = settings.resize_scale,
                     .bottom_margin = settings.bottom_margin,
                     .stride = settings.stride};
  BEV_ASSIGN_OR_RETURN(view.depths,
                       Within("depth: ", MakeDepths(settings.depth, settings.depth_spacing)));
  BEV_ASSIGN_OR_RETURN(
      view.grid, Within("grid.", MakeGrid(settings.x_range, settings.y_range, settings.z_range,
                                          settings.axes, settings.rounding)));
  BEV_RETURN_IF_ERROR(Validate(view));
  if (settings.encoder == Encoder::kColour &&
      (view.input.width % view.stride != 0 || view.input.height % view.stride != 0)) {
    return Invalid("stride: ", view.stride, " must divide input_size for the colour encoder");
  }
  return Model{std::move(name), settings, std::move(view), Sha256(CanonicalText(settings))};
}

absl::StatusOr<const Model*> FindModel(const std::vector<Model>& models, std::string_view name) {
  const auto found = std::ranges::find(models, name, &Model::name);
  if (found != models.end()) return &*found;
  // Many models would pass gRPC's limit on the size of a status.
  const std::string names = absl::StrJoin(
      models, ", ", [](std::string* out, const Model& model) { out->append(model.name); });
  return absl::NotFoundError(absl::StrCat(Quote(name), " is not among ", Printable(names)));
}

}  // namespace bevserve
