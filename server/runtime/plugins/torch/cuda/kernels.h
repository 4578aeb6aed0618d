#pragma once

#include <memory>

#include "server/runtime/plugins/torch/kernels.h"

namespace bevserve::runtime {

// cuDNN's fused convolutions, and the layers in kernels/detail/layers, for the current device.
std::unique_ptr<Kernels> MakeCudaKernels();

}  // namespace bevserve::runtime
