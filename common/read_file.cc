#include "common/read_file.h"

#include <array>
#include <cerrno>
#include <fstream>

namespace bevserve {

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string bytes;
  std::array<char, 1 << 16> block{};
  while (file.read(block.data(), block.size()) || file.gcount() > 0) {
    bytes.append(block.data(), file.gcount());
  }
  if (file.bad() || !file.eof()) {
    return absl::ErrnoToStatus(errno, "cannot read " + Printable(path.string()));
  }
  return bytes;
}

}  // namespace bevserve
