#include "server/steps/maps/keys.h"

#include <format>

#include "absl/strings/match.h"
#include "server/model/model.h"
#include "server/model/yaml_values.h"

namespace bevserve {
namespace {

absl::StatusOr<std::string> ParseAxes(const YAML::Node& node) {
  std::string axes = absl::AsciiStrToLower(node.Scalar());
  const auto is_plain = [&](char axis) {
    return absl::StrContains("xyzc", axis) && std::ranges::count(axes, axis) == 1;
  };
  if (!axes.empty() && std::ranges::all_of(axes, is_plain)) return axes;
  return Invalid("got ", Describe(node),
                 "; give a letter for each axis, from x, y, z and c, such as cyx");
}

}  // namespace

absl::StatusOr<MapSettings> ParseMap(const YAML::Node& node) {
  BEV_ASSIGN_OR_RETURN(const Mapping entry, Mapping::Read(node, {"name", "from", "axes", "reduce",
                                                                 "threshold", "classes", "grid"}));
  MapSettings s;
  std::optional<double> threshold;
  for (const absl::Status& status : {
           entry.Take("name", ParseText, s.name, /*required=*/true),
           Within("name: ", CheckName(s.name)),
           entry.Take("reduce", Either("argmax", Reduce::kArgmax, "threshold", Reduce::kThreshold),
                      s.reduce),
           entry.Take("from", ParseText, s.from, /*required=*/s.reduce != Reduce::kNone),
           entry.Take("axes", ParseAxes, s.axes, /*required=*/true),
           entry.Take("threshold", ParseNumber, threshold),
           entry.Take("classes", ListOf(ParseText), s.classes),
           Within("classes: ", CheckLabels(s.classes)),
           entry.Take("grid", ParseOutputRanges, s.ranges),
       }) {
    BEV_RETURN_IF_ERROR(status);
  }
  if (s.reduce == Reduce::kNone && !s.from.empty()) return Invalid("from: it needs `reduce`");
  if (s.reduce == Reduce::kNone) s.from = s.name;
  if (threshold && s.reduce != Reduce::kThreshold)
    return Invalid("threshold: it needs `reduce: threshold`");
  s.threshold = threshold.value_or(0);
  s.threshold_is_stated = threshold.has_value();
  if (s.reduce == Reduce::kArgmax && !absl::StrContains(s.axes, 'c'))
    return Invalid("axes: an arg-max needs a class axis, c");
  return s;
}

std::string CanonicalText(const MapSettings& s) {
  constexpr std::array kReductions{"none", "argmax", "threshold"};
  std::string text = std::format("{} {} {} {} {} classes {}", s.name, s.from, s.axes,
                                 kReductions[static_cast<size_t>(s.reduce)], s.threshold,
                                 absl::StrJoin(s.classes, "\t"));
  for (const std::optional<Range>& range : s.ranges)
    text += range ? std::format(" {} {}", range->low, range->high) : " grid";
  return text;
}

}  // namespace bevserve
