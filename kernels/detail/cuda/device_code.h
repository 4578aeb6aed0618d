#pragma once

#include "absl/status/status.h"

namespace bevserve::gpu {

// Fails if this library has no code that the current GPU can run. The error lists the compute
// capabilities that it was built for.
absl::Status CheckDeviceCode();

}  // namespace bevserve::gpu
