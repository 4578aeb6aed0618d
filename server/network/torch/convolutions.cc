#include "server/network/torch/convolutions.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>

#include <algorithm>

namespace bevserve::runtime {
namespace {

// Adds filters of zeros to a weight or a bias.
at::Tensor Widen(const at::Tensor& filters, int64_t width) {
  std::vector<int64_t> padding(2 * filters.dim());
  padding.back() = width - filters.size(0);
  return at::constant_pad_nd(filters, padding);
}

// A first layer has too few channels for tensor cores. If it has a stride, each block of pixels
// that it steps over can be one pixel with more channels.
int BlockFor(const Convolution& convolution) {
  const auto& [stride, padding, dilation, groups] = convolution.sliding;
  if (std::getenv("BEV_NO_S2D")) return 1;  // DEV
  const bool suits = convolution.input[1] <= 4 && groups == 1 && dilation == Pair{1, 1} &&
                     stride[0] == stride[1] && padding[0] == padding[1];
  return suits ? static_cast<int>(stride[0]) : 1;
}

}  // namespace

at::Tensor Convolutions::Remember(const std::string& how, const std::vector<at::Tensor>& sources,
                                  const std::function<at::Tensor()>& make) {
  std::vector<const void*> addresses(sources.size());
  std::ranges::transform(sources, addresses.begin(), &at::Tensor::unsafeGetTensorImpl);
  auto& entry = weights_[{how, addresses}];
  if (!entry.first.defined()) entry = {make(), sources};
  return entry.first;
}

Convolution Convolutions::Join(std::span<const Convolution> parts, bool grouped) {
  int64_t width = 0;
  std::vector<at::Tensor> weights;
  std::vector<at::Tensor> biases;
  for (const Convolution& part : parts) {
    width = std::max(width, RoundUpChannels(part.output[1]));
    weights.push_back(part.weight);
    biases.push_back(part.bias);
  }
  const auto join = [&](std::vector<at::Tensor> tensors) {
    for (at::Tensor& tensor : tensors) tensor = Widen(tensor, width);
    return at::cat(tensors);
  };
  Convolution joined = parts.front();
  joined.weight = Remember("joined", weights, [&] { return join(weights); });
  joined.bias = join(biases);
  joined.output[1] = width * std::ssize(parts);
  if (grouped) {
    joined.sliding.groups = std::ssize(parts);
    joined.input[1] *= std::ssize(parts);
  }
  return joined;
}

Layer Convolutions::MakeLayer(const Convolution& convolution) {
  Convolution packed = convolution;
  Packing input{convolution.input, BlockFor(convolution)};
  Packing filters{ShapeOfMaps(convolution.weight.sizes()), input.block};
  if (input.block > 1) {
    for (const size_t axis : {2, 3}) {
      filters.shape[axis] = (filters.shape[axis] + input.block - 1) / input.block;
      input.shape[axis] = convolution.output[axis] + filters.shape[axis] - 1;
    }
    input.padding = static_cast<int>(convolution.sliding.padding[0]);
    packed.sliding = {};
  }
  if (convolution.sliding.groups == 1) {
    input.shape[1] = filters.shape[1] = RoundUpChannels(input.shape[1] * input.block * input.block);
    packed.output[1] = filters.shape[0] = RoundUpChannels(convolution.output[1]);
  }
  packed.input = input.shape;
  packed.bias = Widen(convolution.bias, packed.output[1]);
  packed.weight = Remember(c10::str("packed by ", input.block), {convolution.weight}, [&] {
    return kernels_.Pack(Widen(convolution.weight, packed.output[1]), filters);
  });
  return
      [&kernels = kernels_, input, residual = Packing{packed.output}, width = convolution.output[1],
       convolve = kernels_.Convolve(packed)](at::TensorList given) {
        std::vector<at::Tensor> inputs{kernels.Pack(given[0], input)};
        if (given.size() > 1) inputs.push_back(kernels.Pack(given[1], residual));
        return convolve(inputs).narrow(1, 0, width);
      };
}

}  // namespace bevserve::runtime
