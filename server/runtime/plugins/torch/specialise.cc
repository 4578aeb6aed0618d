#include "server/runtime/plugins/torch/specialise.h"

#include <ATen/TensorUtils.h>
#include <torch/csrc/jit/ir/alias_analysis.h>
#include <torch/csrc/jit/passes/constant_propagation.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>
#include <torch/csrc/jit/passes/peephole.h>

#include <algorithm>
#include <unordered_set>

#include "server/runtime/plugins/torch/arguments.h"
#include "server/runtime/plugins/torch/program.h"

namespace bevserve::runtime {
namespace {

namespace aten = c10::aten;
namespace prim = c10::prim;
using torch::jit::Graph;
using torch::jit::Node;
using torch::jit::Value;

bool HoldsTensors(const c10::TypePtr& type) {
  return type->kind() == c10::TypeKind::TensorType ||
         std::ranges::any_of(type->containedTypes(), HoldsTensors);
}

// Follows the inputs' values through a graph, to find where they could first decide a shape.
class DataFlow {
 public:
  explicit DataFlow(const std::shared_ptr<Graph>& graph)
      : aliases_(graph), data_(graph->inputs().begin(), graph->inputs().end()) {
    end_ = graph->nodes().front();
    while (end_ != graph->return_node() && KeepsShapesFixed(end_)) end_ = end_->next();
  }

  // The shapes are fixed in all nodes before this one.
  Node* end() const { return end_; }
  bool IsWritten(const Value* value) const { return aliases_.hasWriters(value); }

 private:
  static bool ReadsOnlyShapes(const Node* node) {
    const c10::Symbol kind = node->kind();
    return kind == aten::size || kind == aten::dim || kind == aten::len || kind == prim::dtype ||
           kind == prim::device || kind == prim::layout;
  }

  // PyTorch tags the operators whose shapes vary. `index` does only if it is given a mask.
  bool HasVaryingShape(const Node* node) const {
    if (node->kind() == aten::index) return data_.contains(node->input(1));
    const torch::jit::Operator* const op = node->maybeOperator();
    return op != nullptr && op->isC10Op() &&
           std::ranges::count(op->getTags(), at::Tag::dynamic_output_shape) > 0;
  }

  bool KeepsShapesFixed(Node* node) {
    if (!node->kind().is_aten() && !node->kind().is_prim()) return false;
    const auto is_data = [&](const Value* value) {
      return data_.contains(value) || (HoldsTensors(value->type()) && IsWritten(value));
    };
    bool reads_data = !ReadsOnlyShapes(node) && std::ranges::any_of(node->inputs(), is_data);
    for (torch::jit::Block* block : node->blocks()) {
      for (Value* input : block->inputs()) {
        if (HoldsTensors(input->type())) data_.insert(input);
      }
      for (Node* inner : block->nodes()) {
        if (!KeepsShapesFixed(inner)) return false;
      }
      reads_data |= std::ranges::any_of(block->outputs(), is_data);
    }
    if (!reads_data) return true;
    data_.insert(node->outputs().begin(), node->outputs().end());
    const auto is_tensors = [](const Value* value) { return HoldsTensors(value->type()); };
    return std::ranges::all_of(node->outputs(), is_tensors) && !HasVaryingShape(node);
  }

  torch::jit::AliasDb aliases_;
  std::unordered_set<const Value*> data_;  // what depends on the inputs' values
  Node* end_ = nullptr;
};

std::vector<Value*> TensorsBefore(const Node* end, Graph& graph) {
  std::vector<Value*> values = graph.inputs().vec();
  for (Node* node = graph.nodes().front(); node != end; node = node->next()) {
    if (node->kind() != prim::Constant)
      values.insert(values.end(), node->outputs().begin(), node->outputs().end());
  }
  std::erase_if(values, [](Value* value) { return !value->type()->cast<c10::TensorType>(); });
  return values;
}

// Runs a copy of the graph that reports each tensor.
void RecordTypes(Graph& graph, const Node* end, const torch::jit::Stack& arguments) {
  Program copy(graph.copy());
  const std::vector<Value*> values = TensorsBefore(end, graph);
  const std::vector<Value*> copies = TensorsBefore(copy.graph()->return_node(), *copy.graph());
  Node* const first = copy.graph()->nodes().front();
  for (size_t i = 0; i < values.size(); ++i) {
    Node* const maker = copies[i]->node();
    const torch::jit::WithInsertPoint here(maker->kind() == prim::Param ? first : maker->next());
    copy.Call(
        [value = values[i]](at::TensorList seen) {
          if (seen[0].defined()) value->setType(c10::TensorType::create(seen[0]));
          return seen[0];
        },
        {copies[i]});
  }
  copy.Run(arguments);
}

// A cast to the dtype and device that a tensor has already would hide what follows what.
void RemoveIdleCasts(const std::shared_ptr<Graph>& graph) {
  for (Node* node : graph->nodes()) {
    if (node->kind() != aten::to || !Arguments(node)["copy"].isSameIdentity(false)) continue;
    const c10::TypePtr& type = node->output()->type();
    if (node->output()->isCompleteTensor() && *type == *node->input(0)->type())
      node->output()->replaceAllUsesWith(node->input(0));
  }
  torch::jit::EliminateDeadCode(graph);
}

bool WasContiguous(const Value* value) {
  const auto type = value->type()->expect<c10::TensorType>();
  const auto sizes = type->sizes().concrete_sizes();
  const auto strides = type->strides().concrete_sizes();
  return sizes && strides && at::geometry_is_contiguous(*sizes, *strides);
}

// `view` needs a certain layout, and `reshape` copies if it must. A write would be lost in such a
// copy, so whatever is written keeps its layout. So does whatever we cannot follow further.
void FreeLayouts(Graph& graph, const DataFlow& flow) {
  const auto may_need_layout = [&](const torch::jit::Use& use) {
    const Node* const user = use.user;
    return user != graph.return_node() &&
           (user->owningBlock() != graph.block() || user->kind() == aten::as_strided ||
            !user->isBefore(flow.end()));
  };
  std::vector<Value*> kept = TensorsBefore(flow.end(), graph);
  std::erase_if(kept, [&](const Value* value) {
    return value->node()->kind() == prim::Param || !WasContiguous(value) ||
           !(flow.IsWritten(value) || std::ranges::any_of(value->uses(), may_need_layout));
  });
  for (Value* value : kept) {
    const torch::jit::WithInsertPoint after(value->node()->next());
    Value* const restored = graph.insert(aten::contiguous, {value})->setType(value->type());
    value->replaceAllUsesAfterNodeWith(restored->node(), restored);
  }
  for (Node* node = graph.nodes().front(); node != flow.end(); node = node->next()) {
    if (node->kind() == aten::view && node->input(1)->type()->cast<c10::ListType>())
      std::exchange(node, node->replaceWithNewSymbol(aten::reshape))->destroy();
  }
}

}  // namespace

void Specialise(std::shared_ptr<Graph> graph, const torch::jit::Stack& arguments) {
  RecordTypes(*graph, DataFlow(graph).end(), arguments);
  RemoveIdleCasts(graph);
  torch::jit::PeepholeOptimize(graph);
  torch::jit::ConstantPropagation(graph);
  // That may have lifted nodes out of a branch.
  const DataFlow flow(graph);
  RecordTypes(*graph, flow.end(), arguments);
  FreeLayouts(*graph, flow);
}

}  // namespace bevserve::runtime
