#pragma once

#include <cstddef>
#include <string>

#include "absl/strings/string_view.h"

namespace bevserve {

// Makes a user's text safe inside a message or a log line: control characters and bytes that are
// not UTF-8 are escaped, and long text is cut.
std::string Printable(absl::string_view text, size_t longest = 256);

// Printable(text) in double quotes.
std::string Quote(absl::string_view text);

}  // namespace bevserve
