// Strict readers of YAML values. Each error says what was found and what to give instead.
#pragma once

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "common/quote.h"
#include "common/suggest.h"
#include "kernels/limits.h"
#include "kernels/status_macros.h"

namespace bevserve {

inline std::string Describe(const YAML::Node& node) {
  if (node.IsScalar()) return Quote(node.Scalar());
  if (node.IsSequence()) return absl::StrCat("a list of ", node.size());
  return node.IsMap() ? "a mapping" : "nothing";
}

// A YAML mapping whose keys are all known, in any letter case, and none repeated.
class Mapping {
 public:
  static absl::StatusOr<Mapping> Read(const YAML::Node& node,
                                      const std::vector<std::string_view>& keys) {
    const std::string known = absl::StrJoin(keys, ", ");
    if (!node.IsMap()) return Invalid("got ", Describe(node), "; give a mapping of ", known);
    Mapping mapping;
    for (const auto& entry : node) {
      const std::string key = absl::AsciiStrToLower(entry.first.Scalar());
      if (std::ranges::find(keys, key) == keys.end()) {
        return Invalid("unknown key ", Describe(entry.first), " on line ",
                       entry.first.Mark().line + 1, Suggestion(key, keys), " the keys are ", known);
      }
      if (!mapping.values_.emplace(key, entry.second).second) {
        return Invalid(key, " is given again on line ", entry.first.Mark().line + 1);
      }
    }
    return mapping;
  }

  bool Has(std::string_view key) const { return values_.contains(key); }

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

inline absl::StatusOr<std::string> ParseText(const YAML::Node& node) {
  if (!node.IsScalar()) return Invalid("got ", Describe(node), "; give a name");
  return node.Scalar();
}

inline absl::StatusOr<double> ParseNumber(const YAML::Node& node) {
  double value = 0;
  if (YAML::convert<double>::decode(node, value) && std::isfinite(value)) return value;
  return Invalid("got ", Describe(node), "; give a number");
}

inline absl::StatusOr<double> ParseNumberBetween(const YAML::Node& node, double low, double high) {
  BEV_ASSIGN_OR_RETURN(const double value, ParseNumber(node));
  if (value >= low && value <= high) return value;
  return Invalid(value, " is not between ", low, " and ", high);
}

inline absl::StatusOr<std::optional<double>> ParseNumberOrNull(const YAML::Node& node) {
  if (node.IsNull()) return std::optional<double>();
  return ParseNumber(node);
}

inline absl::StatusOr<int> ParseInteger(const YAML::Node& node) {
  BEV_ASSIGN_OR_RETURN(const double value, ParseNumber(node));
  if (value == std::round(value) && std::abs(value) < 1e9) return static_cast<int>(value);
  return Invalid("got ", Describe(node), "; give a whole number below 1e9");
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

// Gives the word's place among `words`, as an Enum.
template <typename Enum, size_t N>
auto OneOf(const std::array<std::string_view, N>& words) {
  return [words](const YAML::Node& node) -> absl::StatusOr<Enum> {
    const auto* found = std::ranges::find(words, absl::AsciiStrToLower(node.Scalar()));
    if (found != words.end()) return static_cast<Enum>(found - words.begin());
    return Invalid("got ", Describe(node), "; give one of ", absl::StrJoin(words, ", "));
  };
}

inline absl::StatusOr<bool> ParseBool(const YAML::Node& node) {
  return Either("true", true, "false", false)(node);
}

inline absl::StatusOr<int> ParseCount(const YAML::Node& node, int most) {
  BEV_ASSIGN_OR_RETURN(const int count, ParseInteger(node));
  if (count >= 1 && count <= most) return count;
  return Invalid(count, " is not between 1 and ", most);
}

// For the names of cameras and classes, which go into replies, logs and metric labels.
inline absl::Status CheckLabels(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (name.empty() || std::ssize(name) > kMaxCameraNameBytes || Printable(name) != name)
      return Invalid(Quote(name), " must be 1 to ", kMaxCameraNameBytes, " bytes of plain text");
    if (std::ranges::count(names, name) > 1) return Invalid(Quote(name), " is given twice");
  }
  return absl::OkStatus();
}

template <typename Parse>
auto ListOf(Parse parse) {
  using Item = decltype(parse(YAML::Node()))::value_type;
  return [parse](const YAML::Node& node) -> absl::StatusOr<std::vector<Item>> {
    if (!node.IsSequence() || node.size() == 0)
      return Invalid("got ", Describe(node), "; give a list of one or more");
    std::vector<Item> items;
    for (const YAML::Node& item : node) {
      BEV_ASSIGN_OR_RETURN(Item value,
                           Within(absl::StrCat("item ", items.size(), ": "), parse(item)));
      items.push_back(std::move(value));
    }
    return items;
  };
}

}  // namespace bevserve
