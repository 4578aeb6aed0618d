#pragma once

#include "absl/status/status.h"

namespace bevserve {

// Loads a library of custom operators for good, unless it is loaded already. From then on its file
// can be overwritten, as `cp` does, without changing or crashing the code that runs.
absl::Status LoadOperatorLibrary(const char* path);

}  // namespace bevserve
