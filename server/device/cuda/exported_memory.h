#pragma once

#include "server/device/backend.h"

namespace bevserve {

// As Backend::AllocateForExport(), on `gpu`, which must be the thread's current device.
absl::StatusOr<ExportedMemory> AllocateExportedMemory(int gpu, int64_t bytes);

}  // namespace bevserve
