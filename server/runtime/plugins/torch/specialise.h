#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <memory>

namespace bevserve::runtime {

// Makes a frozen graph fit only inputs with the shapes of these arguments:
// - What depends on nothing but shapes, such as a Swin's masks, becomes a constant.
// - Each tensor's type gets its shape and dtype.
// - Each tensor may then be given another layout, without changing what the graph computes.
// It stops at the first node after which a shape could depend on an input's values.
void Specialise(std::shared_ptr<torch::jit::Graph> graph, const torch::jit::Stack& arguments);

}  // namespace bevserve::runtime
