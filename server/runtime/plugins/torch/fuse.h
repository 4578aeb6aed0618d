#pragma once

#include <string>

#include "server/runtime/plugins/torch/convolutions.h"
#include "server/runtime/plugins/torch/int8.h"
#include "server/runtime/plugins/torch/program.h"

namespace bevserve::runtime {

// Replaces what it recognises in a specialised program with our layers, and leaves the rest to
// PyTorch. Returns what it did, in words for the log.
std::string Fuse(Program& program, Kernels& kernels, Convolutions& convolutions,
                 const Int8Options& int8);

}  // namespace bevserve::runtime
