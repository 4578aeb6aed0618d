#include "server/runtime/plugins/torch/convolutions.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>

#include <algorithm>
#include <bit>
#include <limits>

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
  const bool suits = convolution.input[1] <= 4 && groups == 1 && dilation == Pair{1, 1} &&
                     stride[0] == stride[1] && padding[0] == padding[1];
  return suits ? static_cast<int>(stride[0]) : 1;
}

// cuDNN's fast kernels take 64 channels at a time, and a packed first layer has only 16. In memory,
// each run of this many of its pixels is one pixel of 64, and likewise for its outputs.
constexpr int64_t kRun = 4;

bool SuitsRuns(const Convolution& packed) {
  return packed.sliding == Sliding() && packed.input[1] <= 16 && packed.output[3] % kRun == 0 &&
         !packed.has_residual;
}

// Filters that make a run of outputs from runs of inputs.
at::Tensor FiltersForRuns(const at::Tensor& weight) {
  const int64_t taps = (weight.size(3) + 2 * (kRun - 1)) / kRun;
  std::vector<at::Tensor> shifted(kRun);
  for (int64_t i = 0; i < kRun; ++i)
    shifted[i] = at::constant_pad_nd(weight, {i, taps * kRun - weight.size(3) - i});
  return at::cat(shifted)
      .unflatten(3, {taps, kRun})
      .movedim(4, 1)
      .flatten(1, 2)
      .contiguous(at::MemoryFormat::ChannelsLast);
}

// The same memory, as packed maps of another shape.
at::Tensor Reinterpret(const at::Tensor& packed, const Shape& shape) {
  return packed.movedim(1, 3).reshape({shape[0], shape[2], shape[3], shape[1]}).movedim(3, 1);
}

Shape InRuns(const Shape& shape) { return {shape[0], shape[1] * kRun, shape[2], shape[3] / kRun}; }

}  // namespace

Layer Convolutions::ConvolveInRuns(Convolution packed, Packing& input) {
  const Shape output = packed.output;
  packed.weight =
      Remember("in runs", {packed.weight}, [&] { return FiltersForRuns(packed.weight); });
  packed.bias = packed.bias.repeat(kRun);
  input.shape[3] = output[3] + (packed.weight.size(3) - 1) * kRun;
  packed.input = InRuns(input.shape);
  packed.output = InRuns(output);
  return
      [runs = packed.input, output, convolve = kernels_.Convolve(packed)](at::TensorList inputs) {
        return Reinterpret(convolve({Reinterpret(inputs[0], runs)}), output);
      };
}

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

// For groups whose width is no power of two, as in RegNet, cuDNN changes the layout of each group's
// maps. One convolution over all channels is several times faster, although most weights are zeros.
Convolution Convolutions::WithoutAwkwardGroups(Convolution convolution) {
  constexpr int64_t kMostChannels = 1536;
  const int64_t groups = convolution.sliding.groups;
  const at::Tensor weight = convolution.weight;
  if (groups == 1 || std::has_single_bit<uint64_t>(weight.size(1)) ||
      convolution.input[1] > kMostChannels)
    return convolution;
  convolution.sliding.groups = 1;
  convolution.weight = Remember("without groups", {weight}, [&] {
    std::vector<at::Tensor> parts = weight.chunk(groups);
    for (int64_t i = 0; i < groups; ++i)
      parts[i] = at::constant_pad_nd(
          parts[i], {0, 0, 0, 0, i * weight.size(1), (groups - 1 - i) * weight.size(1)});
    return at::cat(parts);
  });
  return convolution;
}

Layer Convolutions::MakeLayer(const Convolution& given_convolution) {
  const Convolution convolution = WithoutAwkwardGroups(given_convolution);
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
  const Layer convolve = input.block > 1 && SuitsRuns(packed) ? ConvolveInRuns(packed, input)
                                                              : kernels_.Convolve(packed);
  return [&kernels = kernels_, input, residual = Packing{packed.output},
          width = convolution.output[1], convolve](at::TensorList given) {
    std::vector<at::Tensor> inputs{kernels.Pack(given[0], input)};
    if (given.size() > 1) inputs.push_back(kernels.Pack(given[1], residual));
    return convolve(inputs).narrow(1, 0, width);
  };
}

at::Tensor FilterScales(const at::Tensor& weight) {
  const at::Tensor most = weight.abs().amax({1, 2, 3}, /*keepdim=*/true).to(at::kFloat);
  return most.clamp_min(std::numeric_limits<float>::epsilon()) / kInt8Most;
}

Layer Convolutions::MakeInt8Layer(const Convolution& convolution, MapScales scales) {
  const at::ScalarType dtype = convolution.weight.scalar_type();
  const at::Tensor filter_scales = FilterScales(convolution.weight);
  const float output_unit = scales.output == 0 ? 1 : scales.output;

  Int8Convolution packed{convolution};
  packed.weight = Remember("int8", {convolution.weight}, [&] {
    return ToInt8(convolution.weight / filter_scales).contiguous(at::MemoryFormat::ChannelsLast);
  });
  packed.scale = filter_scales.flatten() * (scales.input / output_unit);
  packed.bias = convolution.bias.to(at::kFloat) / output_unit;
  packed.residual_scale = (scales.residual == 0 ? 1 : scales.residual) / output_unit;
  packed.output_dtype = scales.output == 0 ? dtype : at::kChar;
  return [&kernels = kernels_, residual = Packing{packed.output},
          convolve = kernels_.ConvolveInt8(packed)](at::TensorList given) {
    if (given.size() == 1) return convolve(given);
    return convolve({given[0], kernels.Pack(given[1], residual)});
  };
}

}  // namespace bevserve::runtime
