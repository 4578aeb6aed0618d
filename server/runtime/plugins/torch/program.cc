#include "server/runtime/plugins/torch/program.h"

#include <torch/csrc/jit/runtime/custom_operator.h>

#include <bit>

namespace bevserve::runtime {
namespace {

void CallLayer(torch::jit::Stack& stack) {
  const std::vector<at::Tensor> inputs = torch::jit::pop(stack).toTensorVector();
  const auto* const layer = std::bit_cast<const Layer*>(torch::jit::pop(stack).toInt());
  stack.emplace_back((*layer)(inputs));
}

c10::Symbol LayerOperator() {
  static const torch::jit::RegisterOperators registered(
      {torch::jit::Operator("bevserve_runtime::layer(int address, Tensor[] inputs) -> Tensor",
                            CallLayer, c10::AliasAnalysisKind::FROM_SCHEMA)});
  return c10::Symbol::fromQualString("bevserve_runtime::layer");
}

}  // namespace

torch::jit::Value* Program::Call(Layer layer, at::ArrayRef<torch::jit::Value*> inputs) {
  const auto address = std::bit_cast<int64_t>(&layers_.emplace_back(std::move(layer)));
  torch::jit::Node* list = graph_->insertNode(graph_->createList(c10::TensorType::get(), inputs));
  return graph_->insert(LayerOperator(), {address, list->output()});
}

c10::IValue Program::Run(torch::jit::Stack arguments) {
  if (!code_) code_.emplace(graph_, "forward");
  torch::jit::InterpreterState(*code_).run(arguments);
  return arguments.at(0);
}

std::optional<Shape> KnownShape(const torch::jit::Value* value) {
  const auto type = value->type()->cast<c10::TensorType>();
  if (!type || (type->scalarType() != at::kHalf && type->scalarType() != at::kFloat))
    return std::nullopt;
  const auto sizes = type->sizes().concrete_sizes();
  if (!sizes || sizes->size() != 4 || type->numel() == 0) return std::nullopt;
  return ShapeOfMaps(*sizes);
}

}  // namespace bevserve::runtime
