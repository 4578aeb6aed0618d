#include "server/runtime/plugins/torch/int8.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/conv2d.h>

#include <algorithm>
#include <limits>

namespace bevserve::runtime {
namespace {

struct Int8Rules {
  static constexpr int64_t kChannelStep = 16;  // which the tensor cores take
  // Narrower or smaller layers are bound by their launches, and not by their bytes or their sums.
  static constexpr int64_t kLeastChannels = 64;
  static constexpr int64_t kLeastPixels = 64;
  // A layer with this many products for each input value repays a pass to quantise that input.
  static constexpr int64_t kManyProducts = 1024;
  // Clipping a few large values makes the steps finer for all others. Each range that is tried is
  // this share of the one before.
  static constexpr double kClipShare = 0.85;
  static constexpr int kClips = 12;
};

bool SuitsInt8(const Chain& chain) {
  if (!chain.convolution) return false;
  const Convolution& c = *chain.convolution;
  const auto suits = [](int64_t channels) {
    return channels >= Int8Rules::kLeastChannels && channels % Int8Rules::kChannelStep == 0;
  };
  return c.sliding.groups == 1 && suits(c.input[1]) && suits(c.output[1]) &&
         c.output[2] * c.output[3] >= Int8Rules::kLeastPixels &&
         (c.activation == Activation::kNone || c.activation == Activation::kRelu);
}

at::Tensor AfterRounding(const at::Tensor& values, const at::Tensor& scale) {
  return ToInt8(values / scale) * scale;
}

// The one with the least squared error.
at::Tensor BestScale(const at::Tensor& x) {
  at::Tensor scale = x.abs().max().clamp_min(std::numeric_limits<float>::epsilon()) / kInt8Most;
  at::Tensor best;
  double least = std::numeric_limits<double>::infinity();
  for (int i = 0; i < Int8Rules::kClips; ++i, scale = scale * Int8Rules::kClipShare) {
    const auto error = (AfterRounding(x, scale) - x).norm().item<double>();
    if (best.defined() && !(error < least)) break;
    least = error;
    best = scale;
  }
  return best;
}

}  // namespace

std::set<int64_t> WorthQuantising(const std::vector<Chain>& chains) {
  std::set<int64_t> numbers;
  for (const Chain& chain : chains) {
    const auto is_neighbour = [&](const Chain& other) {
      return SuitsInt8(other) && (other.input == chain.output || other.output == chain.input);
    };
    if (chain.convolution && SuitsInt8(chain) &&
        (chain.convolution->weight.numel() / chain.convolution->input[1] >=
             Int8Rules::kManyProducts ||
         std::ranges::any_of(chains, is_neighbour)))
      numbers.insert(chain.number);
  }
  return numbers;
}

Layer RecordingRanges(Layer layer, const Chain& chain, std::shared_ptr<std::ofstream> file) {
  return [layer = std::move(layer), c = chain.convolution.value_or(Convolution()),
          number = chain.number, file = std::move(file)](at::TensorList inputs) {
    const at::Tensor x = inputs[0].to(at::kFloat);
    const at::Tensor weight = c.weight.to(at::kFloat);
    const at::Tensor scale = BestScale(x);
    const auto convolve = [&](const at::Tensor& maps, const at::Tensor& filters) {
      return at::conv2d(maps, filters, {}, c.sliding.stride, c.sliding.padding, c.sliding.dilation);
    };
    const at::Tensor exact = convolve(x, weight);
    const at::Tensor rounded =
        convolve(AfterRounding(x, scale), AfterRounding(weight, FilterScales(weight)));
    const auto error = (rounded - exact).norm().item<double>();
    *file << number << ' ' << scale.item<float>() << ' '
          << (error == 0 ? 0 : error / exact.norm().item<double>()) << '\n'
          << std::flush;
    TORCH_CHECK(file->good(), "record_ranges: the file cannot be written");
    return layer(inputs);
  };
}

Int8Plan::Int8Plan(const std::vector<Chain>& chains, const std::vector<float>& scales) {
  std::map<const torch::jit::Value*, size_t> int8_uses;
  for (const Chain& chain : chains) {
    if (!SuitsInt8(chain) || chain.number >= std::ssize(scales) || scales[chain.number] == 0)
      continue;
    chosen_.insert(chain.number);
    float& scale = input_scales_[chain.input];
    scale = std::max(scale, scales[chain.number]);
    ++int8_uses[chain.input];
    ++int8_uses[chain.residual];
  }
  for (const Chain& chain : chains) {
    if (InputScale(chain) != 0 && input_scales_.contains(chain.output) &&
        int8_uses[chain.output] == chain.output->uses().size())
      stored_.insert(chain.output);
  }
}

float Int8Plan::InputScale(const Chain& chain) const {
  return chain.convolution && chosen_.contains(chain.number) ? input_scales_.at(chain.input) : 0;
}

float Int8Plan::StoredScale(const torch::jit::Value* value) const {
  return stored_.contains(value) ? input_scales_.at(value) : 0;
}

Layer Int8Plan::MakeLayer(const Chain& chain, Convolutions& convolutions) const {
  return convolutions.MakeInt8Layer(
      chain.convolution.value_or(Convolution()),
      {InputScale(chain), StoredScale(chain.residual), StoredScale(chain.output)});
}

}  // namespace bevserve::runtime
