// The operations that an optimised network is made of. They take and give maps with channels last.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <functional>
#include <vector>

#include "kernels/detail/layers/activation.h"

namespace bevserve::runtime {

using layers::Activation;
using Layer = std::function<at::Tensor(at::TensorList inputs)>;
using Shape = std::array<int64_t, 4>;  // batch, channels, height, width
using Pair = std::array<int64_t, 2>;   // down, across

inline Shape ShapeOfMaps(at::IntArrayRef sizes) { return {sizes[0], sizes[1], sizes[2], sizes[3]}; }

// All that describes a convolution but its weights.
struct Sliding {
  Pair stride{1, 1};
  Pair padding{0, 0};
  Pair dilation{1, 1};
  int64_t groups = 1;

  auto operator<=>(const Sliding&) const = default;
};

// activation(conv2d(inputs[0]) + inputs[1]), in which the residual inputs[1] may be absent.
struct Convolution {
  at::Tensor weight;
  at::Tensor bias;
  Sliding sliding;
  bool has_residual = false;
  Activation activation = Activation::kNone;
  Shape input{};
  Shape output{};
};

// activation(conv2d(inputs[0]) * scale + bias + inputs[1] * residual_scale), on a weight and an
// input of int8. `scale` and `bias` are fp32.
struct Int8Convolution : Convolution {
  at::Tensor scale;  // [C]
  float residual_scale = 1;
  at::ScalarType output_dtype = at::kChar;
};

inline constexpr int kInt8Most = 127;

inline at::Tensor ToInt8(const at::Tensor& values) {
  return values.round().clamp(-kInt8Most, kInt8Most).to(at::kChar);
}

// activation((x * scale + shift) * gate + residual). An undefined term is left out.
struct PointwiseTerms {
  at::Tensor scale;  // fp32 [C]
  at::Tensor shift;  // fp32 [C]
  at::Tensor gate;   // [N,C,1,1]
  at::Tensor residual;
  Activation activation = Activation::kNone;
};

// Pads the top and the left, applies pixel_unshuffle(block), and pads or crops that to `shape`.
struct Packing {
  Shape shape{};
  int block = 1;
  int padding = 0;
};

// These use PyTorch's own operators. A GPU's are in cuda/, and come back here for shapes that they
// do not take. The layers that they make must not outlive them.
class Kernels {
 public:
  virtual ~Kernels() = default;

  // `x` may have any layout, and is returned if it is packed already.
  virtual at::Tensor Pack(const at::Tensor& x, const Packing& packing);
  // The tensors may have any layout.
  virtual at::Tensor Pointwise(const at::Tensor& x, const PointwiseTerms& terms);
  // Its weight and its inputs must be packed.
  virtual Layer Convolve(const Convolution& convolution);
  virtual Layer ConvolveInt8(const Int8Convolution& convolution);
  // Gives packed int8. `x` may have any layout.
  virtual at::Tensor Quantise(const at::Tensor& x, float scale);

  // These give an empty layer if PyTorch's operator should stay.
  virtual Layer MaxPool(int /*size*/, int /*stride*/, int /*padding*/, Shape /*output*/) {
    return {};
  }
  virtual Layer Upsample(bool /*bilinear*/, bool /*align_corners*/, Shape /*output*/) { return {}; }
  virtual Layer Mean(Shape /*output*/) { return {}; }  // of each channel's pixels

  // Copies a network's results into the server's buffers.
  virtual void Copy(at::TensorList results, at::TensorList targets);
};

}  // namespace bevserve::runtime
