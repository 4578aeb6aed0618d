#include "server/runtime/plugins/torch/script.h"

#include <torch/csrc/jit/passes/constant_propagation.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/runtime/graph_iterator.h>
#include <torch/csrc/jit/serialization/import.h>

#include <algorithm>
#include <unordered_set>

namespace bevserve::runtime {
namespace {

namespace aten = c10::aten;
using torch::jit::Node;
using GraphHandle = std::shared_ptr<torch::jit::Graph>;

void FlattenInto(const c10::IValue& value, const std::string& path, bool keyed, NamedTensors& out) {
  const auto below = [&](const std::string& step) {
    return path.empty() ? step : path + "." + step;
  };
  if (value.isTensor()) {
    out.emplace_back(keyed ? path : "", value.toTensor());
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) {
      FlattenInto(entry.value(), below(entry.key().toStringRef()), true, out);
    }
  } else if (value.isTuple() || value.isList()) {
    const c10::ArrayRef<c10::IValue> items =
        value.isList() ? value.toListRef() : value.toTupleRef().elements().asArrayRef();
    for (size_t i = 0; i < items.size(); ++i)
      FlattenInto(items[i], below(std::to_string(i)), keyed, out);
  } else {
    throw std::runtime_error("it returns a " + value.tagKind() +
                             ", where only tensors can be served");
  }
}

torch::jit::Module LoadModule(const char* path, at::Device device) try {
  return torch::jit::load(path, device);
} catch (const c10::Error& error) {
  throw std::runtime_error(
      std::string("is it a checkpoint, rather than the result of torch.jit.trace? ") +
      error.what_without_backtrace());
}

// With those inside branches and loops.
std::vector<Node*> NodesOfKind(GraphHandle graph, c10::Symbol kind) {
  std::vector<Node*> found;
  torch::jit::DepthFirstGraphNodeIterator nodes(graph);
  while (Node* node = nodes.next()) {
    if (node->kind() == kind) found.push_back(node);
  }
  return found;
}

// Tracing records each layer's mode as a constant, which eval() cannot change afterwards.
void RefuseTrainingMode(const GraphHandle& graph) {
  for (const Node* node : NodesOfKind(graph, aten::batch_norm)) {
    // Without running statistics, a layer uses the batch's in either mode.
    if (node->get<bool>(c10::attr::training).value_or(false) &&
        !node->namedInput("running_mean")->mustBeNone()) {
      throw std::runtime_error(
          "its batch normalisation is in training mode; call eval() on the model, and export it "
          "again");
    }
  }
}

// Tracing also records the device of each tensor that a network makes. If a GPU is among them, any
// use of the CPU was meant.
void MoveToDevice(const GraphHandle& graph, at::Device device) {
  std::vector<std::pair<Node*, at::Device>> named;
  for (Node* node : NodesOfKind(graph, c10::prim::Constant)) {
    if (const auto value = torch::jit::toIValue(node->output()); value && value->isDevice())
      named.emplace_back(node, value->toDevice());
  }
  const auto is_gpu = [](const auto& entry) { return entry.second.is_cuda(); };
  const bool was_on_gpu = std::ranges::any_of(named, is_gpu);
  for (const auto& entry : named) {
    if (is_gpu(entry) == was_on_gpu) entry.first->s_(c10::attr::value, device.str());
  }
}

// A trace saves Python's numbers as tensors, which loading has moved to the GPU. Arithmetic on a
// shape, such as h // 2, would then wait for the GPU, and could not be captured in a CUDA graph.
void ReturnNumbersToHost(const GraphHandle& graph) {
  static const std::unordered_set<c10::Symbol> arithmetic{
      aten::add, aten::sub,          aten::rsub,      aten::mul, aten::div,
      aten::pow, aten::floor_divide, aten::remainder, aten::Int, aten::ScalarImplicit};
  for (Node* node : NodesOfKind(graph, c10::prim::Constant)) {
    const c10::IValue value = torch::jit::toIValue(node->output()).value_or(c10::IValue());
    if (!value.isTensor()) continue;
    const at::Tensor& number = value.toTensor();
    if (!number.is_cuda() || number.dim() > 0 ||
        (number.scalar_type() != at::kLong && number.scalar_type() != at::kDouble))
      continue;
    const torch::jit::WithInsertPoint here(node);
    torch::jit::Value* const on_host = graph->insertConstant(number.cpu());
    for (const torch::jit::Use& use : torch::jit::use_list(node->output()->uses())) {
      if (arithmetic.contains(use.user->kind())) use.user->replaceInput(use.offset, on_host);
    }
  }
}

}  // namespace

torch::jit::Module LoadScript(const char* path, at::Device device) {
  torch::jit::Module module = LoadModule(path, device);
  // Before freezing, which folds normalisation away and computes whatever is constant.
  GraphHandle graph = module.get_method("forward").graph();
  torch::jit::Inline(*graph);
  torch::jit::ConstantPropagationImmutableTypes(graph);
  RefuseTrainingMode(graph);
  MoveToDevice(graph, device);
  if (module.hasattr("training")) {  // or else it is frozen already
    module.eval();
    module = torch::jit::freeze(module);
  }
  // Freezing cannot fold a number on the host into a convolution on a GPU.
  ReturnNumbersToHost(module.get_method("forward").graph());
  return module;
}

Forward AsSaved(torch::jit::Module module) {
  return [module = std::move(module)](const std::vector<at::Tensor>& inputs) mutable {
    // PyTorch's optimiser recompiles after a few runs, which would stall a request and change its
    // bytes.
    const torch::jit::GraphOptimizerEnabledGuard off(false);
    return Flatten(module.forward({inputs.begin(), inputs.end()}));
  };
}

NamedTensors Flatten(const c10::IValue& result) {
  NamedTensors tensors;
  FlattenInto(result, "", false, tensors);
  return tensors;
}

}  // namespace bevserve::runtime
