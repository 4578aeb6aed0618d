#pragma once

#include <string>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace bevserve {

// `; did you mean "stride"?` for the one of `known` that `word` most likely misspells, or else `;`.
std::string Suggestion(absl::string_view word, absl::Span<const absl::string_view> known);

}  // namespace bevserve
