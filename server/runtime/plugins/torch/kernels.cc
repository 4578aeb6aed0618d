#include "server/runtime/plugins/torch/kernels.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/hardsigmoid.h>
#include <ATen/ops/hardswish.h>
#include <ATen/ops/pixel_unshuffle.h>
#include <ATen/ops/silu.h>

namespace bevserve::runtime {
namespace {

at::Tensor Activate(const at::Tensor& x, Activation activation) {
  switch (activation) {
    case Activation::kNone:
      break;
    case Activation::kRelu:
      return x.relu();
    case Activation::kRelu6:
      return x.clamp(0, 6);
    case Activation::kSigmoid:
      return x.sigmoid();
    case Activation::kHardSigmoid:
      return at::hardsigmoid(x);
    case Activation::kSilu:
      return at::silu(x);
    case Activation::kHardSwish:
      return at::hardswish(x);
    case Activation::kGelu:
      return at::gelu(x);
  }
  return x;
}

}  // namespace

at::Tensor Kernels::Pack(const at::Tensor& x, const Packing& packing) {
  const auto [shape, block, padding] = packing;
  at::Tensor packed = x;
  if (block > 1) {
    packed = at::constant_pad_nd(packed, {padding, shape[3] * block - padding - x.size(3), padding,
                                          shape[2] * block - padding - x.size(2)});
    packed = at::pixel_unshuffle(packed, block);
  }
  if (const int64_t more = shape[1] - packed.size(1); more != 0)
    packed = at::constant_pad_nd(packed, {0, 0, 0, 0, 0, more});
  return packed.contiguous(at::MemoryFormat::ChannelsLast);
}

at::Tensor Kernels::Pointwise(const at::Tensor& x, const PointwiseTerms& terms) {
  at::Tensor y = x;
  if (terms.scale.defined()) y = y * terms.scale.view({-1, 1, 1});
  if (terms.shift.defined()) y = y + terms.shift.view({-1, 1, 1});
  if (terms.gate.defined()) y = y * terms.gate;
  if (terms.residual.defined()) y = y + terms.residual;
  return Activate(y, terms.activation).to(x.scalar_type());
}

Layer Kernels::Convolve(const Convolution& convolution) {
  return [this, c = convolution](at::TensorList inputs) {
    const auto& [stride, padding, dilation, groups] = c.sliding;
    return Pointwise(
        at::conv2d(inputs[0], c.weight, c.bias, stride, padding, dilation, groups),
        {.residual = c.has_residual ? inputs[1] : at::Tensor(), .activation = c.activation});
  };
}

// This gives a GPU's results, to within the rounding of fp32, but is no faster than fp32.
Layer Kernels::ConvolveInt8(const Int8Convolution& convolution) {
  return [c = convolution](at::TensorList inputs) {
    at::Tensor y = at::conv2d(inputs[0].to(at::kFloat), c.weight.to(at::kFloat), {},
                              c.sliding.stride, c.sliding.padding, c.sliding.dilation);
    y = y * c.scale.view({-1, 1, 1});
    if (c.has_residual) y = y + inputs[1].to(at::kFloat) * c.residual_scale;
    y = Activate(y + c.bias.view({-1, 1, 1}), c.activation);
    return c.output_dtype == at::kChar ? ToInt8(y) : y.to(c.output_dtype);
  };
}

at::Tensor Kernels::Quantise(const at::Tensor& x, float scale) {
  return ToInt8(x.to(at::kFloat) / scale).contiguous(at::MemoryFormat::ChannelsLast);
}

void Kernels::Copy(at::TensorList results, at::TensorList targets) {
  for (size_t i = 0; i < targets.size(); ++i) targets[i].copy_(results[i]);
}

}  // namespace bevserve::runtime
