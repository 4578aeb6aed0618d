#pragma once

#include "server/runtime/plugins/torch/forward.h"

namespace bevserve::runtime {

// An AOTInductor package, which runs on `stream`.
Forward LoadPackage(const char* path, at::Device device, void* stream);

}  // namespace bevserve::runtime
