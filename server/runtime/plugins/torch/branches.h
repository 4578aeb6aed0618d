#pragma once

#include <vector>

#include "server/runtime/plugins/torch/chains.h"

namespace bevserve::runtime {

// Stacks of convolutions that read one input, and are alike but for the widths of their last
// layers. A detector's head has one for each of its maps, and each is too small to fill a GPU.
struct Branches {
  torch::jit::Value* input = nullptr;
  torch::jit::Node* first = nullptr;             // where the earliest of them ends its first layer
  std::vector<std::vector<Convolution>> levels;  // by depth, and then by branch
  std::vector<torch::jit::Value*> outputs;       // by branch
};

// Takes their chains out of `chains`.
std::vector<Branches> TakeBranches(std::vector<Chain>& chains);

}  // namespace bevserve::runtime
