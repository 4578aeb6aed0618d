#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "common/quote.h"
#include "kernels/status_macros.h"

namespace bevserve {

// A whole file's bytes. The error names the path and the system's reason.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);

// parse(the file's bytes), with the path put before any error.
template <typename Parse>
auto ParseFile(const std::filesystem::path& path, Parse parse) -> decltype(parse(std::string())) {
  BEV_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  return Within(Printable(path.string()) + ": ", parse(bytes));
}

}  // namespace bevserve
