#include "common/suggest.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/quote.h"

namespace bevserve {
namespace {

constexpr size_t kLongestWord = 128;
constexpr double kLeastLikeness = 0.6;

// The share of their letters that two words have in common, in order.
double Likeness(absl::string_view a, absl::string_view b) {
  std::vector<int> common(b.size() + 1);
  for (const char letter : a) {
    const std::vector<int> before = common;
    for (size_t i = 0; i < b.size(); ++i) {
      const bool same = absl::ascii_tolower(letter) == absl::ascii_tolower(b[i]);
      common[i + 1] = same ? before[i] + 1 : std::max(common[i], before[i + 1]);
    }
  }
  return 2.0 * common.back() / static_cast<double>(std::max<size_t>(a.size() + b.size(), 1));
}

}  // namespace

std::string Suggestion(absl::string_view word, absl::Span<const absl::string_view> known) {
  std::string suggestion = ";";
  double best = 0;
  for (const absl::string_view name : known) {
    const double likeness = Likeness(word.substr(0, kLongestWord), name);
    if (likeness < kLeastLikeness || likeness <= best) continue;
    best = likeness;
    suggestion = absl::StrCat("; did you mean ", Quote(name), "?");
  }
  return suggestion;
}

absl::Status NoteNoBreakSpace(const absl::Status& parsed, absl::string_view text) {
  if (parsed.ok() || !absl::StrContains(text, "\u00A0")) return parsed;
  return {parsed.code(),
          absl::StrCat(parsed.message(),
                       ". It has a no-break space (U+00A0); replace each with a plain space")};
}

}  // namespace bevserve
