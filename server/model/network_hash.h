#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace bevserve {

// A hash of a network's file and, for ONNX, of the files that hold its external data. With none of
// those, it is the file's SHA-256. It reads a block at a time. An error names the file.
absl::StatusOr<std::string> HashNetwork(const std::filesystem::path& path);

// The file, and any that it keeps its weights in.
std::vector<std::filesystem::path> FilesOfNetwork(const std::filesystem::path& path);

}  // namespace bevserve
