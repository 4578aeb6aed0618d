#pragma once

#include "server/runtime/plugins/torch/forward.h"

namespace bevserve::runtime {

// An AOTInductor package, which runs on `stream`.
Forward LoadPackage(const char* path, at::Device device, void* stream);

// Throws if the file is from torch.export.save, whose .pt2 files hold no compiled code.
void RefuseExportedProgram(const char* path);

}  // namespace bevserve::runtime
