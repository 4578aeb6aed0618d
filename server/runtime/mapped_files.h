#pragma once

#include <filesystem>

#include "absl/status/status.h"

namespace bevserve {

// The dynamic linker maps a library's file, and ONNX Runtime maps external weights. Writing over
// such a file, as `cp` does, would change what is served or end the process with SIGBUS. This puts
// anonymous pages with the same contents wherever the file is mapped. Nothing may be using them.
absl::Status DetachFromFile(const std::filesystem::path& path);

}  // namespace bevserve
