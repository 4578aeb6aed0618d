// Finds the runs of nodes that one of our layers can replace.
#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <memory>
#include <optional>
#include <vector>

#include "server/runtime/plugins/torch/kernels.h"

namespace bevserve::runtime {

// A convolution, a normalisation, a gate or a sum, and then any residual and any activation.
// Nothing else uses the values between them, and nothing writes to its inputs.
struct Chain {
  torch::jit::Value* input = nullptr;
  torch::jit::Value* output = nullptr;
  torch::jit::Value* gate = nullptr;
  torch::jit::Value* residual = nullptr;
  Activation activation = Activation::kNone;

  std::optional<Convolution> convolution;
  int64_t number = 0;  // among the graph's convolutions of any kind. Files of int8 scales use it
  at::Tensor scale;    // of a normalisation, like `shift`
  at::Tensor shift;
};

// In the order of their first nodes. The graph must have been specialised.
std::vector<Chain> FindChains(const std::shared_ptr<torch::jit::Graph>& graph);

}  // namespace bevserve::runtime
