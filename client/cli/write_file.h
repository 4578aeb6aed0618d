#pragma once

#include <cerrno>
#include <fstream>
#include <string>

#include "absl/status/status.h"
#include "common/quote.h"

namespace bevserve::cli {

inline absl::Status WriteFile(const std::string& path, const std::string& bytes) {
  std::ofstream file(path, std::ios::binary);
  file << bytes;
  file.close();
  return file ? absl::OkStatus() : absl::ErrnoToStatus(errno, "cannot write " + Printable(path));
}

}  // namespace bevserve::cli
