#include "server/runtime/plugins/torch/chains.h"

#include <ATen/TensorOperators.h>
#include <torch/csrc/jit/ir/alias_analysis.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "server/runtime/plugins/torch/arguments.h"
#include "server/runtime/plugins/torch/program.h"

namespace bevserve::runtime {
namespace {

namespace aten = c10::aten;
using torch::jit::Node;
using torch::jit::Value;

std::optional<at::ScalarType> DtypeOf(const Value* value) {
  const auto type = value->type()->cast<c10::TensorType>();
  return type ? type->scalarType() : std::nullopt;
}

bool AreAlike(const Value* a, const Value* b) {
  return KnownShape(a) && KnownShape(a) == KnownShape(b) && DtypeOf(a) == DtypeOf(b);
}

bool IsConvolution(const Node* node) {
  const c10::Symbol kind = node->kind();
  return kind == aten::conv2d || kind == aten::convolution || kind == aten::_convolution;
}

std::optional<Convolution> ReadConvolution(const Node* node) {
  if (!IsConvolution(node)) return std::nullopt;
  const Arguments given(node);
  const auto input = KnownShape(node->input(0));
  const auto output = KnownShape(node->output());
  const auto stride = given.Sizes("stride");
  const auto padding = given.Sizes("padding");
  const auto dilation = given.Sizes("dilation");
  if (!given.are_constant() || given.Is("transposed", true) || !input || !output || !stride ||
      !padding || !dilation)
    return std::nullopt;
  const at::Tensor weight = given["weight"].toTensor();
  const at::Tensor bias =
      given["bias"].isNone() ? weight.new_zeros(weight.size(0)) : given["bias"].toTensor();
  return Convolution{.weight = weight,
                     .bias = bias,
                     .sliding = {*stride, *padding, *dilation, given["groups"].toInt()},
                     .input = *input,
                     .output = *output};
}

// Freezing has folded those that follow a convolution.
bool ReadNormalisation(const Node* node, Chain& chain) {
  if (node->kind() != aten::batch_norm) return false;
  const Arguments given(node);
  if (!given.are_constant() || given.Is("training", true)) return false;
  const auto in_fp32 = [&](const char* name) { return given[name].toTensor().to(at::kFloat); };
  chain.scale = (in_fp32("running_var") + given["eps"].toDouble()).rsqrt();
  if (!given["weight"].isNone()) chain.scale = chain.scale * in_fp32("weight");
  chain.shift = -in_fp32("running_mean") * chain.scale;
  if (!given["bias"].isNone()) chain.shift = chain.shift + in_fp32("bias");
  return true;
}

// The product of squeeze-and-excite.
bool ReadGate(Node* node, Chain& chain) {
  if (node->kind() != aten::mul) return false;
  for (const size_t side : {0, 1}) {
    Value* const maps = node->input(side);
    Value* const gate = node->input(1 - side);
    const Shape shape = KnownShape(maps).value_or(Shape());
    if (!AreAlike(maps, node->output()) || DtypeOf(gate) != DtypeOf(maps) ||
        KnownShape(gate) != Shape{shape[0], shape[1], 1, 1})
      continue;
    chain.input = maps;
    chain.gate = gate;
    return true;
  }
  return false;
}

bool IsSum(const Node* node) {
  return node->kind() == aten::add && node->inputs().size() == 3 &&
         AreAlike(node->input(0), node->input(1)) && Arguments(node).Is("alpha", 1);
}

Activation ReadActivation(const Node* node) {
  using enum Activation;
  const c10::Symbol kind = node->kind();
  if (kind == aten::hardtanh)
    return Arguments(node).Is("min_val", 0) && Arguments(node).Is("max_val", 6) ? kRelu6 : kNone;
  if (kind == aten::gelu) return Arguments(node)["approximate"] == "none" ? kGelu : kNone;
  static const std::unordered_map<c10::Symbol, Activation> plain{
      {aten::relu, kRelu}, {aten::relu6, kRelu6},         {aten::sigmoid, kSigmoid},
      {aten::silu, kSilu}, {aten::hardswish, kHardSwish}, {aten::hardsigmoid, kHardSigmoid}};
  return plain.contains(kind) ? plain.at(kind) : kNone;
}

Node* OnlyUser(const Value* value) {
  if (value->uses().size() != 1) return nullptr;
  Node* const user = value->uses()[0].user;
  return user->owningBlock() == value->node()->owningBlock() ? user : nullptr;
}

// SiLU as older code spells it, x * sigmoid(x). Gives the product.
Node* FindSpeltOutSilu(const Value* x) {
  if (x->uses().size() != 2) return nullptr;
  for (const size_t side : {0, 1}) {
    const Node* const sigmoid = x->uses()[side].user;
    Node* const product = x->uses()[1 - side].user;
    if (sigmoid->kind() == aten::sigmoid && product->kind() == aten::mul &&
        sigmoid->owningBlock() == x->node()->owningBlock() &&
        OnlyUser(sigmoid->output()) == product)
      return product;
  }
  return nullptr;
}

class ChainFinder {
 public:
  explicit ChainFinder(const std::shared_ptr<torch::jit::Graph>& graph) : aliases_(graph) {}

  std::optional<Chain> StartAt(Node* node) {
    if (taken_.contains(node) || node->outputs().size() != 1 || !KnownShape(node->output()) ||
        node->inputs().empty() || ReadsWhatIsWritten(node))
      return std::nullopt;
    Chain chain{.input = node->input(0), .output = node->output()};
    chain.convolution = ReadConvolution(node);
    if (IsSum(node)) {
      chain.residual = node->input(1);
      TakeActivation(chain);
      return chain.activation == Activation::kNone ? std::nullopt : std::optional(chain);
    }
    if (!chain.convolution && !ReadNormalisation(node, chain) && !ReadGate(node, chain))
      return std::nullopt;
    TakeResidual(chain);
    TakeActivation(chain);
    if (chain.convolution) {
      chain.convolution->has_residual = chain.residual != nullptr;
      chain.convolution->activation = chain.activation;
    }
    return chain;
  }

 private:
  // A layer reads its inputs at another time than the nodes that it replaces.
  bool ReadsWhatIsWritten(const Node* node) const {
    return std::ranges::any_of(node->inputs(),
                               [&](const Value* value) { return aliases_.hasWriters(value); });
  }

  void TakeResidual(Chain& chain) {
    Node* const sum = OnlyUser(chain.output);
    if (sum == nullptr || !IsSum(sum) || ReadsWhatIsWritten(sum) || !taken_.insert(sum).second)
      return;
    chain.residual = sum->input(sum->input(0) == chain.output ? 1 : 0);
    chain.output = sum->output();
  }

  void TakeActivation(Chain& chain) {
    Node* last = FindSpeltOutSilu(chain.output);
    if (last != nullptr) {
      chain.activation = Activation::kSilu;
    } else if (last = OnlyUser(chain.output); last != nullptr) {
      chain.activation = ReadActivation(last);
    }
    if (chain.activation == Activation::kNone) return;
    taken_.insert(last);
    chain.output = last->output();
  }

  torch::jit::AliasDb aliases_;
  std::unordered_set<const Node*> taken_;
};

}  // namespace

std::vector<Chain> FindChains(const std::shared_ptr<torch::jit::Graph>& graph) {
  ChainFinder finder(graph);
  std::vector<Chain> chains;
  int64_t convolutions = 0;
  for (Node* node : graph->nodes()) {
    if (std::optional<Chain> chain = finder.StartAt(node))
      chains.emplace_back(*std::move(chain)).number = convolutions;
    convolutions += IsConvolution(node) ? 1 : 0;
  }
  return chains;
}

}  // namespace bevserve::runtime
