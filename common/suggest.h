#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace bevserve {

// `; did you mean "stride"?` for the one of `known` that `word` most likely misspells, or else `;`.
std::string Suggestion(absl::string_view word, absl::Span<const absl::string_view> known);

// Text that was pasted from a web page has no-break spaces, which look right and do not parse. If
// `text` has one, this adds that to the error from parsing it.
absl::Status NoteNoBreakSpace(const absl::Status& parsed, absl::string_view text);

}  // namespace bevserve
