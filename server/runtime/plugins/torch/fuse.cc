#include "server/runtime/plugins/torch/fuse.h"

#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include <algorithm>
#include <cmath>

#include "server/runtime/plugins/torch/arguments.h"
#include "server/runtime/plugins/torch/branches.h"
#include "server/runtime/plugins/torch/chains.h"

namespace bevserve::runtime {
namespace {

namespace aten = c10::aten;
using torch::jit::Node;
using torch::jit::Value;

Layer MaxPoolFor(const Arguments& given, Shape output, Kernels& kernels) {
  const Pair size = given.Sizes("kernel_size").value_or(Pair());
  const Pair stride = given.Sizes("stride").value_or(size);
  const Pair padding = given.Sizes("padding").value_or(Pair());
  if (size[0] != size[1] || stride[0] != stride[1] || padding[0] != padding[1] ||
      given.Sizes("dilation") != Pair{1, 1})
    return {};
  return kernels.MaxPool(static_cast<int>(size[0]), static_cast<int>(stride[0]),
                         static_cast<int>(padding[0]), output);
}

// With a fractional factor, PyTorch steps by that and not by the ratio of the sizes.
bool HasWholeFactors(const Arguments& given) {
  const c10::IValue listed = given["scale_factors"];
  std::vector<double> factors = listed.isNone() ? std::vector<double>() : listed.toDoubleVector();
  for (const char* name : {"scales_h", "scales_w"}) {
    if (!given[name].isNone()) factors.push_back(given[name].toDouble());
  }
  return std::ranges::all_of(factors, [](double factor) { return factor == std::floor(factor); });
}

// The output's shape, if the node averages each channel's pixels.
std::optional<Shape> ShapeOfChannelMeans(const Node* node) {
  if (node->kind() != aten::adaptive_avg_pool2d && node->kind() != aten::mean) return std::nullopt;
  const std::optional<Shape> input = KnownShape(node->input(0));
  if (!input || !Arguments(node)["dtype"].isNone()) return std::nullopt;
  const Shape means{(*input)[0], (*input)[1], 1, 1};
  return KnownShape(node->output()) == means ? std::optional(means) : std::nullopt;
}

// For a node that stands alone. Empty if it should stay.
Layer ReplacementFor(const Node* node, Kernels& kernels) {
  if (const std::optional<Shape> means = ShapeOfChannelMeans(node)) return kernels.Mean(*means);
  const bool is_bilinear = node->kind() == aten::upsample_bilinear2d;
  const bool is_pool = node->kind() == aten::max_pool2d;
  if (!is_pool && !is_bilinear && node->kind() != aten::upsample_nearest2d) return {};
  const Arguments given(node);
  const std::optional<Shape> output = KnownShape(node->output());
  if (!output || !given.are_constant()) return {};
  if (is_pool) return MaxPoolFor(given, *output, kernels);
  if (!HasWholeFactors(given)) return {};
  return kernels.Upsample(is_bilinear, given.Is("align_corners", true), *output);
}

class Fuser {
 public:
  Fuser(Program& program, Kernels& kernels, Convolutions& convolutions)
      : program_(program), kernels_(kernels), convolutions_(convolutions) {}

  std::string Run(const Int8Options& int8) {
    std::vector<Chain> chains = FindChains(program_.graph());
    for (const Branches& branches : TakeBranches(chains)) AddBranches(branches);
    const Int8Plan plan(chains, int8.scales);
    const std::set<int64_t> recorded = int8.ranges ? WorthQuantising(chains) : std::set<int64_t>();
    for (const Chain& chain : chains) {
      if (!chain.convolution) {
        AddChain(chain, chain.input, PointwiseLayer(chain));
      } else if (const float scale = plan.InputScale(chain); scale != 0) {
        const bool is_int8 = plan.StoredScale(chain.input) != 0;
        AddChain(chain, is_int8 ? chain.input : Quantised(chain.input, scale),
                 plan.MakeLayer(chain, convolutions_));
        ++in_int8_;
      } else {
        const Layer layer = convolutions_.MakeLayer(*chain.convolution);
        AddChain(
            chain, chain.input,
            recorded.contains(chain.number) ? RecordingRanges(layer, chain, int8.ranges) : layer);
      }
    }
    for (Node* node : program_.graph()->nodes()) {
      const Layer layer = ReplacementFor(node, kernels_);
      if (!layer) continue;
      const torch::jit::WithInsertPoint here(node);
      replaced_.emplace_back(node->output(), program_.Call(layer, {node->input(0)}));
      ++others_;
    }
    // Last, since the new nodes use old values too.
    for (const auto& [old, replacement] : replaced_) old->replaceAllUsesWith(replacement);
    torch::jit::EliminateDeadCode(program_.graph());
    return c10::str("fused ", fused_, " convolutions with ", activations_, " activations and ",
                    residuals_, " shortcuts, joined ", joined_,
                    " convolutions of sibling branches, ", "and replaced ", others_,
                    " other layers",
                    in_int8_ == 0 ? "" : c10::str("; ", in_int8_, " convolutions are in int8"));
  }

 private:
  void AddBranches(const Branches& branches) {
    Value* maps = branches.input;
    const torch::jit::WithInsertPoint here(branches.first);
    int64_t width = 0;
    for (const std::vector<Convolution>& level : branches.levels) {
      const Convolution joined = convolutions_.Join(level, /*grouped=*/maps != branches.input);
      maps = program_.Call(convolutions_.MakeLayer(joined), {maps});
      width = joined.output[1] / std::ssize(level);
      joined_ += std::ssize(level);
    }
    for (int64_t i = 0; i < std::ssize(branches.outputs); ++i) {
      const int64_t channels = branches.levels.back()[i].output[1];
      replaced_.emplace_back(
          branches.outputs[i],
          program_.graph()->insert(aten::narrow, {maps, 1, i * width, channels}));
    }
  }

  Value* Quantised(Value* value, float scale) {
    Value*& quantised = quantised_[value];
    if (quantised != nullptr) return quantised;
    Node* const maker = value->node();
    const torch::jit::WithInsertPoint after(
        maker->kind() == c10::prim::Param ? program_.graph()->nodes().front() : maker->next());
    const auto quantise = [&kernels = kernels_, scale](at::TensorList inputs) {
      return kernels.Quantise(inputs[0], scale);
    };
    return quantised = program_.Call(quantise, {value});
  }

  void AddChain(const Chain& chain, Value* input, const Layer& layer) {
    std::vector<Value*> inputs{input, chain.gate, chain.residual};
    std::erase(inputs, nullptr);
    const torch::jit::WithInsertPoint here(chain.output->node());
    replaced_.emplace_back(chain.output, program_.Call(layer, inputs));
    ++(chain.convolution ? fused_ : others_);
    activations_ += chain.convolution && chain.activation != Activation::kNone ? 1 : 0;
    residuals_ += chain.convolution && chain.residual != nullptr ? 1 : 0;
  }

  Layer PointwiseLayer(const Chain& chain) const {
    const PointwiseTerms constants{chain.scale, chain.shift, {}, {}, chain.activation};
    return [&kernels = kernels_, constants, has_gate = chain.gate != nullptr,
            has_residual = chain.residual != nullptr](at::TensorList inputs) {
      PointwiseTerms terms = constants;
      if (has_gate) terms.gate = inputs[1];
      if (has_residual) terms.residual = inputs.back();
      return kernels.Pointwise(inputs[0], terms);
    };
  }

  Program& program_;
  Kernels& kernels_;
  Convolutions& convolutions_;
  std::vector<std::pair<Value*, Value*>> replaced_;
  std::map<const Value*, Value*> quantised_;
  int64_t fused_ = 0;
  int64_t in_int8_ = 0;
  int64_t activations_ = 0;
  int64_t residuals_ = 0;
  int64_t joined_ = 0;
  int64_t others_ = 0;
};

}  // namespace

std::string Fuse(Program& program, Kernels& kernels, Convolutions& convolutions,
                 const Int8Options& int8) {
  return Fuser(program, kernels, convolutions).Run(int8);
}

}  // namespace bevserve::runtime
