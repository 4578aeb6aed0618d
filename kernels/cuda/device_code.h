#pragma once

#include "absl/status/status.h"

namespace bevserve::gpu {

// Fails if this library has no code that the current GPU can run, and says which it has.
absl::Status CheckDeviceCode();

}  // namespace bevserve::gpu
