#pragma once

#include <cstdint>

namespace bevserve::layers {

// As PyTorch defines them. kGelu is the exact one.
enum class Activation : uint8_t {
  kNone,
  kRelu,
  kRelu6,
  kSigmoid,
  kHardSigmoid,
  kSilu,
  kHardSwish,
  kGelu
};

}  // namespace bevserve::layers
