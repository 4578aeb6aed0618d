#include "server/runtime/mapped_files.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "common/quote.h"

namespace bevserve {
namespace {

struct MappedRange {
  void* start = nullptr;
  size_t bytes = 0;
  int protection = PROT_READ;
};

// The readable ones. proc_pid_maps(5) has the format.
std::vector<MappedRange> RangesOf(std::istream& maps, const std::filesystem::path& file) {
  const std::string ending = " " + absl::StrReplaceAll(file.string(), {{"\n", "\\012"}});
  std::vector<MappedRange> ranges;
  for (std::string line; std::getline(maps, line);) {
    if (!line.ends_with(ending)) continue;
    void* start = nullptr;
    void* end = nullptr;
    char dash = 0;
    std::string rights;
    std::istringstream(line) >> start >> dash >> end >> rights;
    if (!rights.starts_with('r')) continue;
    ranges.push_back(
        {start, static_cast<size_t>(static_cast<char*>(end) - static_cast<char*>(start)),
         PROT_READ | (rights[1] == 'w' ? PROT_WRITE : 0) | (rights[2] == 'x' ? PROT_EXEC : 0)});
  }
  return ranges;
}

// Copy-on-write would not do, since truncating a file drops its private copies too.
bool ReplaceWithCopy(MappedRange range) {
  const auto [start, bytes, protection] = range;
  void* const copy =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return copy != MAP_FAILED && mprotect(std::memcpy(copy, start, bytes), bytes, protection) == 0 &&
         mremap(copy, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, start) != MAP_FAILED;
}

}  // namespace

absl::Status DetachFromFile(const std::filesystem::path& path) {
  std::error_code unused;  // a file that has gone cannot be written over
  const std::filesystem::path file = std::filesystem::canonical(path, unused);
  if (file.empty()) return absl::OkStatus();
  std::ifstream maps("/proc/self/maps");
  if (maps && std::ranges::all_of(RangesOf(maps, file), ReplaceWithCopy)) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot copy " + Printable(path.string()) + " into memory");
}

}  // namespace bevserve
