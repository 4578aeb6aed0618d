#include "server/config/models_file.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "kernels/quote.h"
#include "kernels/read_file.h"
#include "kernels/status_macros.h"
#include "server/config/build_info.h"

namespace bevserve {
namespace {

std::string Describe(const YAML::Node& node) {
  if (node.IsScalar()) return Quote(node.Scalar());
  if (node.IsSequence()) return absl::StrCat("a list of ", node.size());
  return node.IsMap() ? "a mapping" : "nothing";
}

// A YAML mapping whose keys are all known, in any letter case, and none repeated.
class Mapping {
 public:
  static absl::StatusOr<Mapping> Read(const YAML::Node& node,
                                      std::initializer_list<std::string_view> keys) {
    const std::string known = absl::StrJoin(keys, ", ");
    if (!node.IsMap()) return Invalid("got ", Describe(node), "; give a mapping of ", known);
    Mapping mapping;
    for (const auto& entry : node) {
      const std::string key = absl::AsciiStrToLower(entry.first.Scalar());
      if (std::ranges::find(keys, key) == keys.end()) {
        return Invalid("unknown key ", Describe(entry.first), " on line ",
                       entry.first.Mark().line + 1, "; the keys are ", known);
      }
      if (!mapping.values_.emplace(key, entry.second).second) {
        return Invalid(key, " is given again on line ", entry.first.Mark().line + 1);
      }
    }
    return mapping;
  }

  // Stores parse(value) in `target`. An absent key leaves it alone, or is an error if `required`.
  template <typename T, typename Parse>
  absl::Status Take(std::string_view key, Parse parse, T& target, bool required = false) const {
    const auto found = values_.find(key);
    if (found == values_.end()) return required ? Invalid(key, " is missing") : absl::OkStatus();
    BEV_ASSIGN_OR_RETURN(target, Within(absl::StrCat(key, ": "), parse(found->second)));
    return absl::OkStatus();
  }

 private:
  std::map<std::string, YAML::Node, std::less<>> values_;
};

absl::StatusOr<std::string> ParseText(const YAML::Node& node) {
  if (!node.IsScalar()) return Invalid("got ", Describe(node), "; give a name");
  return node.Scalar();
}

absl::StatusOr<double> ParseNumber(const YAML::Node& node) {
  double value = 0;
  if (YAML::convert<double>::decode(node, value) && std::isfinite(value)) return value;
  return Invalid("got ", Describe(node), "; give a number");
}

absl::StatusOr<std::optional<double>> ParseNumberOrNull(const YAML::Node& node) {
  if (node.IsNull()) return std::optional<double>();
  return ParseNumber(node);
}

absl::StatusOr<int> ParseInteger(const YAML::Node& node) {
  BEV_ASSIGN_OR_RETURN(const double value, ParseNumber(node));
  if (value == std::round(value) && std::abs(value) < 1e9) return static_cast<int>(value);
  return Invalid("got ", Describe(node), "; give a whole number below 1e9");
}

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

template <typename Enum>
auto Either(std::string_view first_word, Enum first, std::string_view second_word, Enum second) {
  return [=](const YAML::Node& node) -> absl::StatusOr<Enum> {
    const std::string word = absl::AsciiStrToLower(node.Scalar());
    if (word == first_word) return first;
    if (word == second_word) return second;
    return Invalid("got ", Describe(node), "; give ", first_word, " or ", second_word);
  };
}

absl::StatusOr<ModelSettings> WithGrid(ModelSettings s, const YAML::Node& node, bool required) {
  BEV_ASSIGN_OR_RETURN(const Mapping grid, Mapping::Read(node, {"x_range", "y_range", "z_range"}));
  BEV_RETURN_IF_ERROR(grid.Take("x_range", ParseRange, s.x_range, required));
  BEV_RETURN_IF_ERROR(grid.Take("y_range", ParseRange, s.y_range, required));
  BEV_RETURN_IF_ERROR(grid.Take("z_range", ParseRange, s.z_range, required));
  return s;
}

absl::Status TakeSettings(const Mapping& entry, bool has_preset, ModelSettings& s) {
  const bool required = !has_preset;
  const auto parse_grid = [&](const YAML::Node& node) { return WithGrid(s, node, required); };
  for (const absl::Status& status : {
           entry.Take("input_size", ParseSize, s.input_size, required),
           entry.Take("stride", ParseInteger, s.stride, required),
           entry.Take("depth", ParseRange, s.depth, required),
           entry.Take("grid", parse_grid, s, required),
           entry.Take("resize_scale", ParseNumberOrNull, s.resize_scale),
           entry.Take("bottom_margin", ParseNumber, s.bottom_margin),
           entry.Take("fit", Either("cover", Fit::kCover, "width", Fit::kWidth), s.fit),
           entry.Take("colour_order", Either("rgb", ColourOrder::kRgb, "bgr", ColourOrder::kBgr),
                      s.colour_order),
           entry.Take("encoder", Either("none", Encoder::kNone, "colour", Encoder::kColour),
                      s.encoder),
           entry.Take("depth_spacing",
                      Either("linear", DepthSpacing::kLinear, "log", DepthSpacing::kLog),
                      s.depth_spacing),
           entry.Take("axes", Either("yx", Axes::kYX, "xy", Axes::kXY), s.axes),
           entry.Take("rounding",
                      Either("truncate", Rounding::kTruncate, "floor", Rounding::kFloor),
                      s.rounding),
       }) {
    BEV_RETURN_IF_ERROR(status);
  }
  return absl::OkStatus();
}

// Sets `name` as soon as it is known, for the caller's message.
absl::StatusOr<Model> ParseModel(const YAML::Node& node, const std::vector<Model>& presets,
                                 std::string& name) {
  BEV_ASSIGN_OR_RETURN(const Mapping entry,
                       Mapping::Read(node, {"name", "preset", "input_size", "fit", "resize_scale",
                                            "bottom_margin", "colour_order", "encoder", "stride",
                                            "depth", "depth_spacing", "grid", "axes", "rounding"}));
  BEV_RETURN_IF_ERROR(entry.Take("name", ParseText, name, /*required=*/true));
  const auto parse_preset = [&](const YAML::Node& value) -> absl::StatusOr<const Model*> {
    BEV_ASSIGN_OR_RETURN(const std::string text, ParseText(value));
    return FindModel(presets, absl::AsciiStrToLower(text));
  };
  const Model* preset = nullptr;
  BEV_RETURN_IF_ERROR(entry.Take("preset", parse_preset, preset));
  ModelSettings settings = preset == nullptr ? ModelSettings() : preset->settings;
  BEV_RETURN_IF_ERROR(TakeSettings(entry, preset != nullptr, settings));
  return MakeModel(name, settings);
}

absl::StatusOr<YAML::Node> ParseList(const YAML::Node& node) {
  if (node.IsSequence() && node.size() > 0) return node;
  return Invalid("got ", Describe(node), "; give a list of at least one model");
}

absl::StatusOr<YAML::Node> LoadDocument(std::string_view yaml) {
  try {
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
absl::StatusOr<std::vector<Model>> Parse(std::string_view yaml, const std::vector<Model>* presets) {
  BEV_ASSIGN_OR_RETURN(const YAML::Node document, LoadDocument(yaml));
  BEV_ASSIGN_OR_RETURN(const Mapping root, Mapping::Read(document, {"models"}));
  std::optional<YAML::Node> list;
  BEV_RETURN_IF_ERROR(root.Take("models", ParseList, list, /*required=*/true));
  std::vector<Model> models;
  for (const YAML::Node& node : list.value_or(YAML::Node())) {
    std::string name;
    absl::StatusOr<Model> model = ParseModel(node, presets == nullptr ? models : *presets, name);
    if (model.ok() && FindModel(models, name).ok()) model = Invalid("name: it is used twice");
    if (!model.ok()) {
      const std::string label = name.empty() ? "" : absl::StrCat(" (", Printable(name), ")");
      return Invalid("models[", models.size(), "]", label, ": ", model.status().message());
    }
    models.push_back(*std::move(model));
  }
  return models;
}

}  // namespace

absl::StatusOr<std::vector<Model>> Presets() { return Parse(PresetsYaml(), nullptr); }

absl::StatusOr<std::vector<Model>> ParseModels(std::string_view yaml) {
  BEV_ASSIGN_OR_RETURN(const std::vector<Model> presets, Presets());
  return Parse(yaml, &presets);
}

absl::StatusOr<std::vector<Model>> ReadModelsFile(const std::filesystem::path& path) {
  return ParseFile(path, ParseModels);
}

}  // namespace bevserve
