#pragma once

#include <torch/csrc/jit/ir/ir.h>
#include <torch/csrc/jit/runtime/interpreter.h>

#include <deque>
#include <memory>
#include <optional>

#include "server/runtime/plugins/torch/kernels.h"

namespace bevserve::runtime {

// A TorchScript graph in which a node may call one of our layers.
class Program {
 public:
  explicit Program(std::shared_ptr<torch::jit::Graph> graph) : graph_(std::move(graph)) {}
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  const std::shared_ptr<torch::jit::Graph>& graph() const { return graph_; }

  // Adds a node at the graph's insertion point.
  torch::jit::Value* Call(Layer layer, at::ArrayRef<torch::jit::Value*> inputs);

  // Runs every node, even one whose result is unused. The graph may not change afterwards.
  c10::IValue Run(torch::jit::Stack arguments);

 private:
  std::shared_ptr<torch::jit::Graph> graph_;
  std::deque<Layer> layers_;  // the nodes hold their addresses
  std::optional<torch::jit::Code> code_;
};

// The maps' shape, if the value is known to be maps of fp16 or fp32.
std::optional<Shape> KnownShape(const torch::jit::Value* value);

}  // namespace bevserve::runtime
