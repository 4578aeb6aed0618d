// The token file that servers and clients read: one bearer token a line, and # for a comment.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "kernels/status_macros.h"

namespace bevserve {

// Perhaps none. An error never quotes the file.
inline absl::StatusOr<std::vector<std::string>> ParseTokenLines(std::string_view file) {
  std::vector<std::string> tokens;
  int number = 0;
  for (std::string_view line : absl::StrSplit(absl::StripPrefix(file, "\xEF\xBB\xBF"), '\n')) {
    ++number;
    line = absl::StripAsciiWhitespace(line);
    if (line.empty() || line.starts_with('#')) continue;
    if (!std::ranges::all_of(line, absl::ascii_isgraph)) {
      return Invalid("line ", number, " is not a token: give ASCII without spaces, not UTF-16");
    }
    tokens.emplace_back(line);
  }
  return tokens;
}

// At least one.
inline absl::StatusOr<std::vector<std::string>> ParseTokens(std::string_view file) {
  BEV_ASSIGN_OR_RETURN(std::vector<std::string> tokens, ParseTokenLines(file));
  if (tokens.empty()) return Invalid("it holds no token");
  return tokens;
}

}  // namespace bevserve
