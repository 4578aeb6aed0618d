#include "server/loading/models_file.h"

#include <yaml-cpp/emitfromevents.h>

#include <algorithm>
#include <array>
#include <functional>
#include <sstream>
#include <string>

#include "absl/strings/str_split.h"
#include "common/read_file.h"
#include "common/suggest.h"
#include "kernels/limits.h"
#include "server/core/build_info.h"
#include "server/model/yaml_values.h"
#include "server/steps/keys.h"

namespace bevserve {
namespace {

using Folder = std::filesystem::path;

absl::StatusOr<ImageSize> ParseSize(const YAML::Node& node) {
  if (!node.IsSequence() || node.size() != 2) {
    return Invalid("got ", Describe(node), "; give [height, width]");
  }
  ImageSize size;
  BEV_ASSIGN_OR_RETURN(size.height, ParseInteger(node[0]));
  BEV_ASSIGN_OR_RETURN(size.width, ParseInteger(node[1]));
  return size;
}

absl::StatusOr<Range> ParseRange(const YAML::Node& node) {
  if (!node.IsSequence() || node.size() != 3) {
    return Invalid("got ", Describe(node), "; give [low, high, step]");
  }
  Range range;
  BEV_ASSIGN_OR_RETURN(range.low, ParseNumber(node[0]));
  BEV_ASSIGN_OR_RETURN(range.high, ParseNumber(node[1]));
  BEV_ASSIGN_OR_RETURN(range.step, ParseNumber(node[2]));
  return range;
}

absl::StatusOr<std::array<float, 3>> ParsePlanes(const YAML::Node& node) {
  BEV_ASSIGN_OR_RETURN(const std::vector<double> values, ListOf(ParseNumber)(node));
  if (values.size() != 3)
    return Invalid("got ", Describe(node), "; give a number for each of 3 planes");
  return std::array{static_cast<float>(values[0]), static_cast<float>(values[1]),
                    static_cast<float>(values[2])};
}

absl::StatusOr<std::vector<std::string>> ParseCameras(const YAML::Node& node) {
  BEV_ASSIGN_OR_RETURN(std::vector<std::string> names, ListOf(ParseText)(node));
  if (std::ssize(names) > kMaxCameras)
    return Invalid("got ", names.size(), "; a rig has up to ", kMaxCameras);
  BEV_RETURN_IF_ERROR(CheckLabels(names));
  return names;
}

absl::StatusOr<std::string> ParseCodeBase(const YAML::Node& node) {
  constexpr std::array<std::string_view, 5> kNames{"bevdet", "flashocc", "bevfusion", "bevdepth",
                                                   "lss"};
  BEV_ASSIGN_OR_RETURN(const size_t index, OneOf<size_t>(kNames)(node));
  return std::string(kNames[index]);
}

absl::StatusOr<ModelSettings> WithEncoder(ModelSettings s, const YAML::Node& node,
                                          const Folder& folder) {
  if (node.IsMap()) {
    s.encoder = Encoder::kNetwork;
    BEV_ASSIGN_OR_RETURN(s.encoder_network, ParseNetwork(node, NetworkRole::kEncoder, folder));
    return s;
  }
  const auto word = Either("none", Encoder::kNone, "colour", Encoder::kColour)(node);
  if (!word.ok()) return Invalid("got ", Describe(node), "; give none, colour or {path: FILE}");
  s.encoder = *word;
  return s;
}

absl::StatusOr<ModelSettings> WithGrid(ModelSettings s, const YAML::Node& node, bool required) {
  BEV_ASSIGN_OR_RETURN(const Mapping grid, Mapping::Read(node, {"x_range", "y_range", "z_range"}));
  BEV_RETURN_IF_ERROR(grid.Take("x_range", ParseRange, s.x_range, required));
  BEV_RETURN_IF_ERROR(grid.Take("y_range", ParseRange, s.y_range, required));
  BEV_RETURN_IF_ERROR(grid.Take("z_range", ParseRange, s.z_range, required));
  return s;
}

absl::Status TakeSettings(const Mapping& entry, bool has_preset, const Folder& folder,
                          ModelSettings& s) {
  const auto parse_encoder = [&](const YAML::Node& node) { return WithEncoder(s, node, folder); };
  const auto parse_channels = [](const YAML::Node& node) { return ParseCount(node, kMaxChannels); };
  const bool required = !has_preset;
  const auto parse_grid = [&](const YAML::Node& node) { return WithGrid(s, node, required); };
  for (const absl::Status& status : {
           entry.Take("input_size", ParseSize, s.input_size, required),
           entry.Take("stride", ParseInteger, s.stride, required),
           entry.Take("depth", ParseRange, s.depth, required),
           entry.Take("grid", parse_grid, s, required),
           entry.Take("resize_scale", ParseNumberOrNull, s.resize_scale),
           entry.Take(
               "resize_filter",
               Either("bicubic", ResizeFilter::kBicubic, "bilinear", ResizeFilter::kBilinear),
               s.resize_filter),
           entry.Take("bottom_margin", ParseNumber, s.bottom_margin),
           entry.Take("fit", Either("cover", Fit::kCover, "width", Fit::kWidth), s.fit),
           entry.Take("colour_order", Either("rgb", ColourOrder::kRgb, "bgr", ColourOrder::kBgr),
                      s.colour_order),
           entry.Take("mean", ParsePlanes, s.mean),
           entry.Take("deviation", ParsePlanes, s.deviation),
           entry.Take("encoder", parse_encoder, s),
           entry.Take("channels", parse_channels, s.channels),
           entry.Take("cameras", ParseCameras, s.cameras),
           entry.Take("strict_cameras", ParseBool, s.strict_cameras),
           entry.Take("depth_spacing",
                      Either("linear", DepthSpacing::kLinear, "log", DepthSpacing::kLog),
                      s.depth_spacing),
           entry.Take("depth_along", Either("axis", DepthAlong::kAxis, "ray", DepthAlong::kRay),
                      s.depth_along),
           entry.Take("axes", Either("yx", Axes::kYX, "xy", Axes::kXY), s.axes),
           entry.Take("rounding",
                      Either("truncate", Rounding::kTruncate, "floor", Rounding::kFloor),
                      s.rounding),
           entry.Take("splat", Either("nearest", Splat::kNearest, "bilinear", Splat::kBilinear),
                      s.splat),
           entry.Take("depth_threshold", ParseNumberOrNull, s.depth_threshold),
           entry.Take("fixed_rig", ParseBool, s.fixed_rig),
           entry.Take("code_base", ParseCodeBase, s.code_base),
       }) {
    BEV_RETURN_IF_ERROR(status);
  }
  for (size_t place = 0; const StepKey& key : StepKeys()) {
    const auto read = [&](const YAML::Node& node) { return key.read(node, folder, s); };
    BEV_RETURN_IF_ERROR(entry.Take(key.name, read, s.step_hash_texts[place++]));
  }
  return absl::OkStatus();
}

// Sets `name` as soon as it is known, for the caller's message.
absl::StatusOr<Model> ParseModel(const YAML::Node& node, const std::vector<Model>& presets,
                                 const Folder& folder, std::string& name) {
  std::vector<std::string_view> keys = absl::StrSplit(
      "name preset input_size fit resize_scale bottom_margin colour_order mean deviation encoder "
      "channels cameras strict_cameras stride depth depth_spacing grid axes rounding splat "
      "depth_threshold fixed_rig depth_along code_base resize_filter",
      ' ');
  for (const StepKey& key : StepKeys()) keys.push_back(key.name);
  BEV_ASSIGN_OR_RETURN(const Mapping entry, Mapping::Read(node, keys));
  BEV_RETURN_IF_ERROR(entry.Take("name", ParseText, name, /*required=*/true));
  const auto parse_preset = [&](const YAML::Node& value) -> absl::StatusOr<const Model*> {
    BEV_ASSIGN_OR_RETURN(const std::string text, ParseText(value));
    return FindModel(presets, absl::AsciiStrToLower(text));
  };
  const Model* preset = nullptr;
  BEV_RETURN_IF_ERROR(entry.Take("preset", parse_preset, preset));
  ModelSettings settings = preset == nullptr ? ModelSettings() : preset->settings;
  BEV_RETURN_IF_ERROR(TakeSettings(entry, preset != nullptr, folder, settings));
  // A preset's shape suits many networks, and most of those were trained on RGB.
  if (settings.encoder == Encoder::kNetwork && settings.colour_order == ColourOrder::kBgr &&
      !entry.Has("colour_order")) {
    return Invalid(
        "colour_order is missing: give bgr if the encoder was trained with this preset's "
        "code base, whose loader swaps red and blue, and otherwise most likely rgb");
  }
  return MakeModel(name, settings);
}

absl::StatusOr<YAML::Node> ParseList(const YAML::Node& node) {
  if (node.IsSequence() && node.size() > 0) return node;
  return Invalid("got ", Describe(node), "; give a list of at least one model");
}

// At a stray comma yaml-cpp finds empty documents for ever, and LoadAll() would fill the memory.
bool HasEndlessDocuments(std::string_view yaml) {
  std::istringstream text{std::string(yaml)};
  YAML::Parser parser(text);
  YAML::Emitter unused;
  YAML::EmitFromEvents events(unused);
  for (size_t documents = 0; parser.HandleNextDocument(events); ++documents) {
    if (documents > yaml.size()) return true;
  }
  return false;
}

absl::StatusOr<YAML::Node> LoadDocument(std::string_view yaml) {
  try {
    if (HasEndlessDocuments(yaml)) return Invalid("it is not valid YAML; is there a stray comma?");
    std::vector<YAML::Node> documents = YAML::LoadAll(std::string(yaml));
    const auto count = std::ranges::count_if(documents, std::not_fn(&YAML::Node::IsNull));
    if (count != 1) return Invalid("holds ", count, " YAML documents; give one, with `models:`");
    return *std::ranges::find_if_not(documents, &YAML::Node::IsNull);
  } catch (const YAML::Exception& error) {
    return Invalid(
        "line ", error.mark.line + 1, " is not valid YAML: ", Printable(error.msg),
        yaml.find('\t') == std::string_view::npos ? "" : "; indent with spaces, not tabs");
  }
}

// With null `presets`, an entry may start from an earlier one: that is how the presets are written.
absl::StatusOr<std::vector<Model>> Parse(std::string_view yaml, const std::vector<Model>* presets,
                                         const Folder& folder) {
  BEV_ASSIGN_OR_RETURN(const YAML::Node document, LoadDocument(yaml));
  BEV_ASSIGN_OR_RETURN(const Mapping root, Mapping::Read(document, {"models"}));
  std::optional<YAML::Node> list;
  BEV_RETURN_IF_ERROR(root.Take("models", ParseList, list, /*required=*/true));
  std::vector<Model> models;
  for (const YAML::Node& node : list.value_or(YAML::Node())) {
    std::string name;
    absl::StatusOr<Model> model =
        ParseModel(node, presets == nullptr ? models : *presets, folder, name);
    if (model.ok() && FindModel(models, name).ok()) model = Invalid("name: it is used twice");
    if (!model.ok()) {
      const std::string label = name.empty() ? "" : absl::StrCat(" (", Printable(name), ")");
      return Invalid("models[", models.size(), "]", label, ": ", model.status().message());
    }
    model->entry = YAML::Dump(node);
    models.push_back(*std::move(model));
  }
  return models;
}

}  // namespace

absl::StatusOr<std::vector<Model>> Presets() { return Parse(PresetsYaml(), nullptr, {}); }

absl::StatusOr<std::vector<Model>> ParseModels(std::string_view yaml, const Folder& folder) {
  BEV_ASSIGN_OR_RETURN(const std::vector<Model> presets, Presets());
  absl::StatusOr<std::vector<Model>> models = Parse(yaml, &presets, folder);
  BEV_RETURN_IF_ERROR(NoteNoBreakSpace(models.status(), yaml));
  return models;
}

absl::StatusOr<std::vector<Model>> ReadModelsFile(const std::filesystem::path& path) {
  return ParseFile(path,
                   [&](std::string_view yaml) { return ParseModels(yaml, path.parent_path()); });
}

}  // namespace bevserve
