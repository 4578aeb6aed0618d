// `coder` and `test_cfg` have mmdet3d's keys, so that users can paste theirs. Those that its own
// decoding does not read are accepted, and have no effect.
#include "server/steps/boxes/keys.h"

#include <format>
#include <utility>

#include "server/model/yaml_values.h"

namespace bevserve {
namespace {

absl::StatusOr<float> ParseBetween(const YAML::Node& node, double low, double high) {
  return ParseNumberBetween(node, low, high);
}

absl::StatusOr<float> ParseShare(const YAML::Node& node) { return ParseBetween(node, 0, 1); }
absl::StatusOr<float> ParsePositive(const YAML::Node& node) {
  return ParseBetween(node, 1e-6, 1e6);
}
absl::StatusOr<float> ParseCoordinate(const YAML::Node& node) {
  return ParseBetween(node, -1e9, 1e9);
}
absl::StatusOr<int> ParseBoxCount(const YAML::Node& node) {
  if (node.IsNull()) return BoxLimits::kCandidates;
  BEV_ASSIGN_OR_RETURN(const int count, ParseCount(node, 1'000'000));
  return std::min(count, BoxLimits::kCandidates);
}

// x and y, from a list that may go on to z and to the range's far corner.
template <typename Parse>
auto FirstTwo(Parse parse) {
  return [parse](const YAML::Node& node) -> absl::StatusOr<std::array<float, 2>> {
    BEV_ASSIGN_OR_RETURN(const std::vector<float> values, ListOf(parse)(node));
    if (values.size() < 2) return Invalid("got ", Describe(node), "; give x and y");
    return std::array{values[0], values[1]};
  };
}

absl::StatusOr<CentreRange> ParseCentreRange(const YAML::Node& node) {
  if (node.IsNull() || (node.IsSequence() && node.size() == 0)) return CentreRange();
  BEV_ASSIGN_OR_RETURN(const std::vector<float> v, ListOf(ParseCoordinate)(node));
  if (v.size() != 6 || v[0] >= v[3] || v[1] >= v[4] || v[2] >= v[5])
    return Invalid("give the least x, y and z, and then the greatest");
  return CentreRange{{v[0], v[1], v[2]}, {v[3], v[4], v[5]}};
}

// One value for all, or a list. A longer list is cut: BEVDet's one task keeps six `min_radius`.
template <typename Parse>
auto ForEach(int count, const char* what, Parse parse) {
  using Item = decltype(parse(YAML::Node()))::value_type;
  return [=](const YAML::Node& node) -> absl::StatusOr<std::vector<Item>> {
    if (!node.IsSequence()) {
      BEV_ASSIGN_OR_RETURN(const Item item, parse(node));
      return std::vector<Item>(count, item);
    }
    BEV_ASSIGN_OR_RETURN(std::vector<Item> items, ListOf(parse)(node));
    if (std::ssize(items) < count)
      return Invalid("got ", items.size(), " values for ", count, " ", what);
    items.resize(count);
    return items;
  };
}

absl::Status CheckBoxClasses(const std::vector<std::string>& classes) {
  if (std::ssize(classes) > BoxLimits::kClasses)
    return Invalid("they have ", classes.size(), " classes; give at most ", BoxLimits::kClasses);
  return CheckLabels(classes);
}

absl::StatusOr<BoxSettings> ParseTasks(const YAML::Node& node) {
  BEV_ASSIGN_OR_RETURN(const auto tasks, ListOf(ListOf(ParseText))(node));
  BoxSettings settings;
  if (std::ssize(tasks) > BoxLimits::kTasks)
    return Invalid("got ", tasks.size(), "; give at most ", BoxLimits::kTasks);
  for (const std::vector<std::string>& names : tasks) {
    settings.decoding.tasks[settings.decoding.task_count++] = {
        static_cast<int>(settings.classes.size()), static_cast<int>(names.size())};
    settings.classes.insert(settings.classes.end(), names.begin(), names.end());
  }
  BEV_RETURN_IF_ERROR(CheckBoxClasses(settings.classes));
  settings.decoding.nms_scales.fill(1);
  return settings;
}

absl::StatusOr<BoxDecoding> WithCoder(BoxDecoding d, const YAML::Node& node) {
  BEV_ASSIGN_OR_RETURN(const Mapping coder,
                       Mapping::Read(node, {"pc_range", "voxel_size", "out_size_factor", "max_num",
                                            "score_threshold", "post_center_range", "norm_bbox",
                                            "type", "code_size"}));
  const auto parse_max_num = [](const YAML::Node& value) {
    return ParseCount(value, BoxLimits::kCandidates);
  };
  const auto parse_threshold = [](const YAML::Node& value) {
    return value.IsNull() ? 0.0F : ParseShare(value);
  };
  float factor = 0;
  std::string type = "CenterPointBBoxCoder";
  d.max_num = 100;  // mmdet3d's default
  for (const absl::Status& status : {
           coder.Take("pc_range", FirstTwo(ParseCoordinate), d.origin, /*required=*/true),
           coder.Take("voxel_size", FirstTwo(ParsePositive), d.cell_size, /*required=*/true),
           coder.Take("out_size_factor", ParsePositive, factor, /*required=*/true),
           coder.Take("max_num", parse_max_num, d.max_num),
           coder.Take("score_threshold", parse_threshold, d.score_threshold),
           coder.Take("post_center_range", ParseCentreRange, d.before_nms),
           coder.Take("norm_bbox", ParseBool, d.log_sizes),
           coder.Take("type", ParseText, type),
       }) {
    BEV_RETURN_IF_ERROR(status);
  }
  if (type != "CenterPointBBoxCoder")
    return Invalid("type: got ", Quote(type), "; the server has only CenterPointBBoxCoder");
  for (float& side : d.cell_size) side *= factor;
  return d;
}

// BEVDet's `nms_rescale_factor` and BEVFusion's `nms_scale`: a number, or for each task a number or
// one for each of its classes.
absl::StatusOr<BoxDecoding> WithNmsScales(BoxDecoding d, const YAML::Node& node) {
  if (node.IsSequence() && std::cmp_less(node.size(), d.task_count))
    return Invalid("got ", node.size(), " values for ", d.task_count, " tasks");
  for (int t = 0; t < d.task_count; ++t) {
    const BoxTask& task = d.tasks[t];
    BEV_ASSIGN_OR_RETURN(
        const std::vector<float> scales,
        Within(absl::StrCat("task ", t, ": "), ForEach(task.classes, "classes", ParsePositive)(
                                                   node.IsSequence() ? node[t] : node)));
    std::ranges::copy(scales, d.nms_scales.begin() + task.first_class);
  }
  return d;
}

absl::StatusOr<BoxDecoding> WithTestConfig(BoxDecoding d, const YAML::Node& node) {
  if (node.IsMap() && node.size() == 1 && node["pts"])
    return Within("pts: ", WithTestConfig(d, node["pts"]));
  BEV_ASSIGN_OR_RETURN(
      const Mapping config,
      Mapping::Read(node,
                    {"nms_type", "min_radius", "nms_thr", "nms_rescale_factor", "nms_scale",
                     "pre_max_size", "post_max_size", "score_threshold", "post_center_limit_range",
                     "max_pool_nms", "max_per_img", "pc_range", "voxel_size", "out_size_factor"}));
  const auto for_each_task = [&](auto parse) { return ForEach(d.task_count, "tasks", parse); };
  std::vector<bool> circle;
  BEV_RETURN_IF_ERROR(config.Take("nms_type",
                                  for_each_task(Either("circle", true, "rotate", false)), circle,
                                  /*required=*/true));
  const auto circles = std::count(circle.begin(), circle.end(), true);
  const auto parse_scales = [&](const YAML::Node& value) { return WithNmsScales(d, value); };
  const auto parse_radius = [](const YAML::Node& value) { return ParseBetween(value, 0, 1e9); };
  std::vector<float> radii;
  std::vector<float> overlaps;
  float threshold = 0;
  bool peaks_only = false;
  for (const absl::Status& status : {
           config.Take("min_radius", for_each_task(parse_radius), radii, /*required=*/circles > 0),
           config.Take("nms_thr", for_each_task(ParseShare), overlaps,
                       /*required=*/circles < d.task_count),
           config.Take("nms_rescale_factor", parse_scales, d),
           config.Take("nms_scale", parse_scales, d),
           config.Take("pre_max_size", ParseBoxCount, d.pre_max_size),
           config.Take("post_max_size", ParseBoxCount, d.post_max_size),
           config.Take("score_threshold", ParseShare, threshold),
           config.Take("post_center_limit_range", ParseCentreRange, d.after_nms),
           config.Take("max_pool_nms", ParseBool, peaks_only),
       }) {
    BEV_RETURN_IF_ERROR(status);
  }
  if (peaks_only)
    return Invalid("max_pool_nms: the server has no peak filter, as mmdet3d has none; give false");
  d.score_threshold = std::max(d.score_threshold, threshold);
  for (int t = 0; t < d.task_count; ++t) {
    d.tasks[t].circle_nms = circle[t];
    d.tasks[t].threshold = circle[t] ? radii[t] : overlaps[t];
  }
  return d;
}

std::string RangeText(const CentreRange& r) {
  return std::format("{} {} {} {} {} {}", r.low[0], r.low[1], r.low[2], r.high[0], r.high[1],
                     r.high[2]);
}

// How far a box's centre is above its z, as a share of its height.
absl::StatusOr<float> ParseZToCentre(const YAML::Node& node) {
  constexpr std::array<std::string_view, 3> kPlaces{"centre", "bottom", "top"};
  BEV_ASSIGN_OR_RETURN(const size_t place, OneOf<size_t>(kPlaces)(node));
  return std::array{0.F, 0.5F, -0.5F}[place];
}

}  // namespace

bool AreFromProposals(const YAML::Node& node) {
  bool has_from = false;
  if (node.IsMap()) {
    for (const auto& entry : node)
      has_from |= absl::AsciiStrToLower(entry.first.Scalar()) == "from";
  }
  return has_from;
}

absl::StatusOr<ProposalSettings> ParseProposals(const YAML::Node& node) {
  BEV_ASSIGN_OR_RETURN(const Mapping boxes,
                       Mapping::Read(node, {"from", "classes", "z", "convention", "score_threshold",
                                            "post_center_range"}));
  ProposalSettings settings;
  ProposalRules& rules = settings.rules;
  for (const absl::Status& status : {
           boxes.Take("from", ParseText, settings.from),
           boxes.Take("classes", ListOf(ParseText), settings.classes, /*required=*/true),
           boxes.Take("z", ParseZToCentre, rules.z_to_centre),
           boxes.Take("convention", Either("v1", false, "v0", true), rules.is_v0),
           boxes.Take("score_threshold", ParseShare, rules.score_threshold),
           boxes.Take("post_center_range", ParseCentreRange, rules.range),
       }) {
    BEV_RETURN_IF_ERROR(status);
  }
  BEV_RETURN_IF_ERROR(Within("classes: ", CheckBoxClasses(settings.classes)));
  if (!boxes.Has("z")) {
    return Invalid(
        "z is missing, and heads differ in it: give bottom for boxes as mmdet3d makes them, and "
        "otherwise centre or top");
  }
  rules.classes = static_cast<int>(settings.classes.size());
  return settings;
}

absl::StatusOr<BoxSettings> ParseBoxes(const YAML::Node& node) {
  BEV_ASSIGN_OR_RETURN(const Mapping boxes,
                       Mapping::Read(node, {"tasks", "coder", "test_cfg", "convention", "z",
                                            "heatmap", "grid", "from"}));
  BoxSettings settings;
  BoxDecoding& d = settings.decoding;
  BEV_RETURN_IF_ERROR(boxes.Take("tasks", ParseTasks, settings, /*required=*/true));
  const auto parse_coder = [&](const YAML::Node& value) { return WithCoder(d, value); };
  BEV_RETURN_IF_ERROR(boxes.Take("coder", parse_coder, d, /*required=*/true));
  const auto parse_config = [&](const YAML::Node& value) { return WithTestConfig(d, value); };
  BEV_RETURN_IF_ERROR(boxes.Take("test_cfg", parse_config, d, /*required=*/true));
  constexpr std::array<std::string_view, 3> kConventions{"v1", "v0",
                                                         "openpcdet"};  // by BoxConvention
  for (const absl::Status& status : {
           boxes.Take("convention", OneOf<BoxConvention>(kConventions), d.convention),
           boxes.Take("z", Either("centre", false, "top", true), d.height_is_of_top),
           boxes.Take("heatmap", Either("logits", false, "scores", true), d.heatmap_is_scores),
           boxes.Take("grid", ParseOutputRanges, settings.ranges),
       }) {
    BEV_RETURN_IF_ERROR(status);
  }
  if (d.convention == BoxConvention::kV0 && !boxes.Has("z")) {
    return Invalid(
        "z is missing, and heads of `convention: v0` differ in it: give top for one from "
        "MIT's BEVFusion, which learns the top of each box, and otherwise centre");
  }
  settings.heatmap_is_stated = boxes.Has("heatmap");
  return settings;
}

std::string CanonicalText(const BoxSettings& settings) {
  const BoxDecoding& d = settings.decoding;
  std::string text =
      std::format("origin {} {} cell {} {} log {} legacy {} max {} {} {} score {} ranges {} {}",
                  d.origin[0], d.origin[1], d.cell_size[0], d.cell_size[1], d.log_sizes,
                  d.convention == BoxConvention::kV0, d.max_num, d.pre_max_size, d.post_max_size,
                  d.score_threshold, RangeText(d.before_nms), RangeText(d.after_nms));
  for (int t = 0; t < d.task_count; ++t) {
    const BoxTask& task = d.tasks[t];
    text += std::format("\ntask {} {}", task.circle_nms ? "circle" : "rotate", task.threshold);
    for (int c = task.first_class; c < task.first_class + task.classes; ++c)
      text += std::format("\nclass {} {}", d.nms_scales[c], settings.classes[c]);
  }
  if (d.convention == BoxConvention::kOpenPcdet) text += "\nopenpcdet";
  if (d.height_is_of_top) text += "\nz top";
  if (d.heatmap_is_scores) text += "\nheatmap scores";
  return text;
}

std::string CanonicalText(const ProposalSettings& settings) {
  const ProposalRules& rules = settings.rules;
  return std::format("from {} score {} range {} v0 {} z {}\nclasses {}", settings.from,
                     rules.score_threshold, RangeText(rules.range), rules.is_v0, rules.z_to_centre,
                     absl::StrJoin(settings.classes, "\t"));
}

}  // namespace bevserve
