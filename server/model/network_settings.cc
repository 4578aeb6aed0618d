#include "server/model/network_settings.h"

#include <bit>
#include <set>

#include "common/quote.h"
#include "kernels/geometry/calibration_vector.h"
#include "kernels/status_macros.h"
#include "server/core/frame.h"
#include "server/model/int8_scales.h"
#include "server/model/model.h"
#include "server/model/network_hash.h"
#include "server/model/yaml_values.h"

namespace bevserve {
namespace {

constexpr int kLargestBatch = 256;
constexpr int64_t kMostElements = int64_t{1} << 27;  // in one camera's share of an input
constexpr size_t kMostAxes = 6;

absl::StatusOr<DType> ParseDType(const YAML::Node& node) {
  return Either("fp32", DType::kFloat32, "fp16", DType::kFloat16)(node);
}

absl::StatusOr<Layout> ParseLayout(const YAML::Node& node) {
  return Either("nchw", Layout::kChannelsFirst, "nhwc", Layout::kChannelsLast)(node);
}

absl::StatusOr<OutputLayouts> ParseOutputLayouts(const YAML::Node& node) {
  OutputLayouts layouts;
  if (!node.IsMap()) {
    BEV_ASSIGN_OR_RETURN(layouts.depth, ParseLayout(node));
    layouts.features = layouts.depth;
    return layouts;
  }
  BEV_ASSIGN_OR_RETURN(const Mapping entry, Mapping::Read(node, {kDepthName, kFeaturesName}));
  BEV_RETURN_IF_ERROR(entry.Take(kDepthName, ParseLayout, layouts.depth));
  BEV_RETURN_IF_ERROR(entry.Take(kFeaturesName, ParseLayout, layouts.features));
  return layouts;
}

// Notes in `s` what the word says beside the place of the channels.
absl::StatusOr<Layout> ParseInputLayout(const YAML::Node& node, NetworkRole role,
                                        NetworkSettings& s) {
  const bool is_encoder = role == NetworkRole::kEncoder;
  const std::string word = absl::AsciiStrToLower(node.Scalar());
  s.has_frame_axis = is_encoder && (word == "bnchw" || word == "bnhwc");
  s.is_volume = !is_encoder && word == "nczyx";
  if (s.has_frame_axis || s.is_volume)
    return word == "bnhwc" ? Layout::kChannelsLast : Layout::kChannelsFirst;
  absl::StatusOr<Layout> layout = ParseLayout(node);
  if (layout.ok()) return layout;
  return Invalid(layout.status().message(), is_encoder ? ", or bnchw or bnhwc" : ", or nczyx");
}

absl::StatusOr<std::string> ParseName(const YAML::Node& node) {
  BEV_ASSIGN_OR_RETURN(std::string name, ParseText(node));
  BEV_RETURN_IF_ERROR(CheckName(name));
  return name;
}

absl::StatusOr<std::string> ParseProvider(const YAML::Node& node) {
  std::string word = absl::AsciiStrToLower(node.Scalar());
  if (word == "cpu" || word == "cuda" || word == "tensorrt") return word;
  return Invalid("got ", Describe(node), "; give cpu, cuda or tensorrt");
}

absl::StatusOr<std::vector<int>> ParseBatchSizes(const YAML::Node& node) {
  const auto parse_size = [](const YAML::Node& value) { return ParseCount(value, kLargestBatch); };
  if (node.IsSequence()) return ListOf(parse_size)(node);
  BEV_ASSIGN_OR_RETURN(const int size, parse_size(node));
  return std::vector{size};
}

absl::StatusOr<std::vector<int64_t>> ParseShape(const YAML::Node& node) {
  BEV_ASSIGN_OR_RETURN(const std::vector<int> shape, ListOf(ParseInteger)(node));
  int64_t elements = 1;
  for (const int extent : shape) {
    elements *= extent;
    if (extent < 1 || elements > kMostElements || shape.size() > kMostAxes) {
      return Invalid("give up to ", kMostAxes, " positive extents, with at most ", kMostElements,
                     " elements");
    }
  }
  return std::vector<int64_t>(shape.begin(), shape.end());
}

// In the order of InputSource.
constexpr auto kSourceNames =
    std::to_array<std::string_view>({"request", "calibration", "points", "earlier", "camera_motion",
                                     "has_earlier", "ego_motion", "time_step"});

absl::StatusOr<InputSource> ParseSource(const YAML::Node& node, NetworkRole role) {
  using enum InputSource;
  BEV_ASSIGN_OR_RETURN(const InputSource source, OneOf<InputSource>(kSourceNames)(node));
  const bool is_head = role == NetworkRole::kHead;
  const bool is_by_camera = source == kCalibration || source == kPoints || source == kCameraMotion;
  if (is_head ? is_by_camera : source == kEgoMotion || source == kTimeStep)
    return Invalid(Describe(node), " is only for ", is_head ? "an encoder" : "a head");
  return source;
}

absl::StatusOr<ExtraInput> ParseInput(const YAML::Node& node, NetworkRole role) {
  using enum InputSource;
  BEV_ASSIGN_OR_RETURN(const Mapping entry,
                       Mapping::Read(node, {"name", "from", "shape", "dtype", "output", "warp"}));
  ExtraInput input;
  BEV_RETURN_IF_ERROR(entry.Take("name", ParseName, input.name, /*required=*/true));
  const auto parse_source = [&](const YAML::Node& value) { return ParseSource(value, role); };
  BEV_RETURN_IF_ERROR(entry.Take("from", parse_source, input.source));
  const bool needs_shape = input.source == kRequest || input.source == kEarlier;
  BEV_RETURN_IF_ERROR(entry.Take("shape", ParseShape, input.shape, needs_shape));
  BEV_RETURN_IF_ERROR(entry.Take("dtype", ParseDType, input.dtype));
  BEV_RETURN_IF_ERROR(entry.Take("output", ParseName, input.output, input.source == kEarlier));
  if (!needs_shape && !input.shape.empty())
    return Invalid("shape: `from: ", kSourceNames[static_cast<size_t>(input.source)],
                   "` has its own");
  if (input.source != kEarlier && !input.output.empty())
    return Invalid("output: it needs `from: earlier`");
  const bool is_memory = role == NetworkRole::kHead && input.source == kEarlier;
  if (is_memory && !entry.Has("warp")) {
    return Invalid(
        "warp is missing: give true if this memory is a map that the server must move with the "
        "vehicle, or false to pass it as it is");
  }
  if (!is_memory && entry.Has("warp")) return Invalid("warp: it is for a head's `from: earlier`");
  BEV_RETURN_IF_ERROR(entry.Take("warp", ParseBool, input.warp));
  if (input.source == kCalibration) input.shape = {kCalibrationNumbers};
  if (input.source == kCameraMotion || input.source == kEgoMotion) input.shape = {4, 4};
  if (input.source == kHasEarlier || input.source == kTimeStep) input.shape = {1};
  return input;
}

absl::StatusOr<std::vector<ExtraInput>> ParseInputs(const YAML::Node& node, NetworkRole role) {
  const auto parse_input = [&](const YAML::Node& item) { return ParseInput(item, role); };
  BEV_ASSIGN_OR_RETURN(std::vector<ExtraInput> inputs, ListOf(parse_input)(node));
  std::set<std::string_view> taken{kImageName, kDepthName, kLogitsName, kFeaturesName};
  for (const ExtraInput& input : inputs) {
    if (!taken.insert(input.name).second)
      return Invalid("the name ", Quote(input.name), " is taken");
  }
  return inputs;
}

absl::Status ParsePrecision(const Mapping& entry, NetworkSettings& s) {
  bool is_int8 = false;
  BEV_RETURN_IF_ERROR(entry.Take("precision", Either("int8", true, "float", false), is_int8));
  if (is_int8 == s.scales_file.empty())
    return Invalid("give `precision: int8` and `scales` together; `bevtools quantise` writes both");
  if (!s.uses_or_prepares_int8()) return absl::OkStatus();
  const std::string extension = absl::AsciiStrToLower(s.path.extension().string());
  if ((extension != ".pt" && extension != ".ts") || !s.optimise.value_or(true))
    return Invalid("int8 is only for a TorchScript file that is optimised");
  s.optimise = true;
  s.cuda_graphs &= s.record_ranges.empty();
  if (is_int8) {
    BEV_ASSIGN_OR_RETURN(s.int8_scales,
                         Within("scales: ", ReadInt8Scales(s.scales_file, s.file_hash)));
  }
  return absl::OkStatus();
}

const char* Name(std::optional<DType> dtype) {
  if (!dtype) return "default";
  return *dtype == DType::kFloat32 ? "fp32" : "fp16";
}

const char* Name(Layout layout) { return layout == Layout::kChannelsFirst ? "nchw" : "nhwc"; }

std::string Name(OutputLayouts layouts) {
  const Layout depth = layouts.depth.value_or(Layout::kChannelsFirst);
  const Layout features = layouts.features.value_or(Layout::kChannelsFirst);
  return depth == features ? Name(depth) : absl::StrCat(Name(depth), ",", Name(features));
}

}  // namespace

absl::StatusOr<NetworkSettings> ParseNetwork(const YAML::Node& node, NetworkRole role,
                                             const std::filesystem::path& folder) {
  std::vector<std::string_view> keys{
      "path",  "provider",  "engine_cache", "cuda_graphs", "dtype",  "layout",       "outputs",
      "batch", "libraries", "optimise",     "precision",   "scales", "record_ranges"};
  if (role != NetworkRole::kGridNetwork) keys.emplace_back("inputs");
  if (role == NetworkRole::kEncoder) keys.insert(keys.end(), {"output_layout", "depth"});
  BEV_ASSIGN_OR_RETURN(const Mapping entry, Mapping::Read(node, keys));
  const auto parse_path = [&](const YAML::Node& value) -> absl::StatusOr<std::filesystem::path> {
    BEV_ASSIGN_OR_RETURN(const std::string text, ParseText(value));
    return folder / text;
  };
  NetworkSettings s;
  const auto parse_layout = [&](const YAML::Node& value) {
    return ParseInputLayout(value, role, s);
  };
  const auto parse_inputs = [&](const YAML::Node& value) { return ParseInputs(value, role); };
  for (const absl::Status& status : {
           entry.Take("path", parse_path, s.path, /*required=*/true),
           entry.Take("provider", ParseProvider, s.provider),
           entry.Take("engine_cache", parse_path, s.engine_cache),
           entry.Take("cuda_graphs", ParseBool, s.cuda_graphs),
           entry.Take("optimise", ParseBool, s.optimise),
           entry.Take("scales", parse_path, s.scales_file),
           entry.Take("record_ranges", parse_path, s.record_ranges),
           entry.Take("dtype", ParseDType, s.dtype),
           entry.Take("layout", parse_layout, s.layout),
           entry.Take("libraries", ListOf(parse_path), s.libraries),
           entry.Take("outputs", ListOf(ParseName), s.outputs),
           entry.Take("output_layout", ParseOutputLayouts, s.output_layouts),
           entry.Take("depth", Either("logits", true, "probabilities", false), s.depth_is_logits),
           entry.Take("batch", ParseBatchSizes, s.batch_sizes),
           entry.Take("inputs", parse_inputs, s.inputs),
       }) {
    BEV_RETURN_IF_ERROR(status);
  }
  s.depth_is_stated = entry.Has("depth");
  if (!s.engine_cache.empty() && s.provider != "tensorrt") {
    return Invalid("engine_cache: only `provider: tensorrt` has one");
  }
  for (std::filesystem::path& library : s.libraries) {
    library = std::filesystem::absolute(library);  // dlopen() would search for a bare name
    BEV_ASSIGN_OR_RETURN(s.library_hashes.emplace_back(),
                         Within("libraries: ", HashNetwork(library)));
  }
  BEV_ASSIGN_OR_RETURN(s.file_hash, Within("path: ", HashNetwork(s.path)));
  // ONNX Runtime names an engine after the graph alone, and would reuse it for other weights.
  if (!s.engine_cache.empty()) s.engine_cache /= s.file_hash;
  BEV_RETURN_IF_ERROR(ParsePrecision(entry, s));
  return s;
}

std::string CanonicalText(const NetworkSettings& s) {
  std::string text = absl::StrCat(
      s.file_hash, " ", Name(s.dtype), " ", Name(s.layout), " ", Name(s.output_layouts), " ",
      s.depth_is_logits ? "logits" : "probabilities", " outputs ", absl::StrJoin(s.outputs, ","));
  for (const ExtraInput& input : s.inputs) {
    absl::StrAppend(&text, " input ", input.name, " ",
                    kSourceNames[static_cast<size_t>(input.source)], " ",
                    absl::StrJoin(input.shape, ","), " ", Name(input.dtype));
    if (!input.output.empty()) absl::StrAppend(&text, " ", input.output);
    if (input.warp) text += " warp";
  }
  for (const float scale : s.int8_scales)
    absl::StrAppend(&text, " int8 ", std::bit_cast<uint32_t>(scale));
  if (s.has_frame_axis) text += " frame axis";
  if (s.is_volume) text += " volume";
  for (const std::string& hash : s.library_hashes) absl::StrAppend(&text, " library ", hash);
  return text;
}

}  // namespace bevserve
