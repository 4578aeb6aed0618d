#pragma once

#include <memory>

#include "server/network/torch/kernels.h"

namespace bevserve::runtime {

// cuDNN's fused convolutions, and the layers in kernels/cuda/layers, for the current device.
std::unique_ptr<Kernels> MakeCudaKernels();

}  // namespace bevserve::runtime
