#include "server/runtime/plugins/torch/cuda/kernels.h"

#include <ATen/ops/empty.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <map>

#include "kernels/detail/layers/layers.h"
#include "server/runtime/plugins/torch/cuda/cudnn_convolution.h"

namespace bevserve::runtime {
namespace {

constexpr at::MemoryFormat kChannelsLast = at::MemoryFormat::ChannelsLast;

cudaStream_t CurrentStream() { return c10::cuda::getCurrentCUDAStream(); }

// Our kernels take whole vectors of fp16, and index with 32 bits.
bool SuitsKernels(const Shape& shape) {
  return shape[1] % (layers::kVectorBytes / 2) == 0 &&
         c10::multiply_integers(shape) < std::numeric_limits<int32_t>::max();
}

bool AreFloatMaps(const at::Tensor& x) {
  return x.is_cuda() && x.dim() == 4 && x.numel() < std::numeric_limits<int32_t>::max() &&
         (x.scalar_type() == at::kHalf || x.scalar_type() == at::kFloat);
}

layers::StridedMaps StridedMapsOf(const at::Tensor& x) {
  layers::StridedMaps maps{x.data_ptr(),
                           x.scalar_type() == at::kHalf ? DType::kFloat16 : DType::kFloat32};
  for (int axis = 0; axis < 4; ++axis) {
    maps.shape[axis] = c10::checked_convert<int>(x.size(axis), "int");
    maps.strides[axis] = c10::checked_convert<int>(x.stride(axis), "int");
  }
  return maps;
}

// `x` must be packed.
layers::Maps MapsOf(const at::Tensor& x) {
  const layers::StridedMaps maps = StridedMapsOf(x);
  const auto [batch, channels, height, width] = maps.shape;
  return {x.data_ptr(), maps.dtype, batch, height, width, channels};
}

layers::Int8Maps Int8MapsOf(const at::Tensor& x) {
  return x.defined() ? layers::Int8Maps{MapsOf(x), x.scalar_type() == at::kChar}
                     : layers::Int8Maps();
}

// Of the GPU that has it.
bool IsAmpereOrLater(const at::Tensor& x) {
  int major = 0;
  C10_CUDA_CHECK(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, x.get_device()));
  return major >= 8;
}

at::Tensor NewMaps(const Shape& shape, const at::Tensor& like) {
  return at::empty(shape, like.options(), kChannelsLast);
}

template <typename T = void>
const T* DataOrNull(const at::Tensor& tensor) {
  return tensor.defined() ? static_cast<const T*>(tensor.data_ptr()) : nullptr;
}

// The tensors must be packed. `out` may be `x`.
void PointwiseInto(const at::Tensor& x, const PointwiseTerms& terms, const at::Tensor& out) {
  const layers::Pointwise pointers{DataOrNull<float>(terms.scale), DataOrNull<float>(terms.shift),
                                   DataOrNull(terms.gate), DataOrNull(terms.residual),
                                   terms.activation};
  C10_CUDA_CHECK(layers::PointwiseAsync(MapsOf(x), pointers, MapsOf(out), CurrentStream()));
}

at::Tensor ResidualIn(at::TensorList inputs) {
  return inputs.size() > 1 ? inputs[1] : at::Tensor();
}

// A size of 0 if the convolution's window is not square and whole.
layers::Window WindowOf(const Convolution& c) {
  const auto& [stride, padding, dilation, groups] = c.sliding;
  const bool is_plain = c.weight.size(2) == c.weight.size(3) && stride[0] == stride[1] &&
                        padding[0] == padding[1] && dilation == Pair{1, 1};
  return {is_plain ? static_cast<int>(c.weight.size(2)) : 0, static_cast<int>(stride[0]),
          static_cast<int>(padding[0])};
}

// `launch` takes the input, the terms that follow the convolution, and the output.
Layer LayerWithEnding(
    const Convolution& c,
    std::function<cudaError_t(layers::Maps, layers::Pointwise, layers::Maps)> launch) {
  return [c, launch = std::move(launch), bias = c.bias.to(at::kFloat)](at::TensorList inputs) {
    at::Tensor y = NewMaps(c.output, c.weight);
    const layers::Pointwise then{.shift = DataOrNull<float>(bias),
                                 .residual = DataOrNull(ResidualIn(inputs)),
                                 .activation = c.activation};
    C10_CUDA_CHECK(launch(MapsOf(inputs[0]), then, MapsOf(y)));
    return y;
  };
}

Layer DepthwiseLayer(const Convolution& c) {
  const layers::Window window = WindowOf(c);
  if (c.sliding.groups != c.input[1] || c.input[1] != c.output[1] ||
      !layers::HasDepthwiseKernel(window))
    return {};
  const at::Tensor weights = c.weight.permute({2, 3, 1, 0}).contiguous();
  return LayerWithEnding(c, [=](layers::Maps in, layers::Pointwise then, layers::Maps out) {
    return layers::DepthwiseAsync(in, weights.data_ptr(), window, then, out, CurrentStream());
  });
}

Layer DenseLayer(const Convolution& c) {
  if (c.input[2] * c.input[3] * c.output[2] * c.output[3] != 1 ||
      c.weight.numel() != c.input[1] * c.output[1] || WindowOf(c).size != 1 ||
      c.sliding.padding != Pair{0, 0})
    return {};
  return LayerWithEnding(
      c, [weights = c.weight](layers::Maps in, layers::Pointwise then, layers::Maps out) {
        return layers::DenseAsync(in, weights.data_ptr(), then, out, CurrentStream());
      });
}

Layer NarrowLayer(const Convolution& c) {
  const auto [size, stride, padding] = WindowOf(c);
  constexpr int64_t kLeastInputs = 32;  // in a group. cuDNN is faster for ResNeXt's 8
  if (size != 3 || stride != 1 || padding != 1 || !IsAmpereOrLater(c.weight) ||
      c.sliding.groups == 1 || c.output[1] != c.sliding.groups * layers::kNarrowOutputs ||
      c.weight.size(1) < kLeastInputs ||
      c.weight.size(1) * c.weight.element_size() % layers::kVectorBytes != 0)
    return {};
  return [c, bias = c.bias.to(at::kFloat)](at::TensorList inputs) {
    at::Tensor y = NewMaps(c.output, c.weight);
    C10_CUDA_CHECK(layers::NarrowConvolutionAsync(MapsOf(inputs[0]), c.weight.data_ptr(),
                                                  DataOrNull<float>(bias), MapsOf(y),
                                                  CurrentStream()));
    if (c.has_residual || c.activation != Activation::kNone)
      PointwiseInto(y, {.residual = ResidualIn(inputs), .activation = c.activation}, y);
    return y;
  };
}

CudnnProblem ProblemOf(const Convolution& c, bool with_ending) {
  return {.dtype = c.weight.scalar_type(),
          .input = c.input,
          .weight = ShapeOfMaps(c.weight.sizes()),
          .output = c.output,
          .sliding = c.sliding,
          .has_bias = with_ending,
          .has_residual = with_ending && c.has_residual,
          .has_relu = with_ending && c.activation == Activation::kRelu};
}

class CudaKernels final : public Kernels {
 public:
  at::Tensor Pack(const at::Tensor& x, const Packing& packing) override {
    if (!AreFloatMaps(x) || !SuitsKernels(packing.shape)) return Kernels::Pack(x, packing);
    if (packing.block == 1 && x.size(1) == packing.shape[1] && x.is_contiguous(kChannelsLast) &&
        std::bit_cast<uintptr_t>(x.data_ptr()) % layers::kVectorBytes == 0)
      return x;
    at::Tensor packed = NewMaps(packing.shape, x);
    C10_CUDA_CHECK(layers::RepackAsync(StridedMapsOf(x), packing.block, packing.padding,
                                       MapsOf(packed), CurrentStream()));
    return packed;
  }

  at::Tensor Pointwise(const at::Tensor& x, const PointwiseTerms& terms) override {
    if (!AreFloatMaps(x) || !SuitsKernels(ShapeOfMaps(x.sizes())))
      return Kernels::Pointwise(x, terms);
    at::Tensor y = NewMaps(ShapeOfMaps(x.sizes()), x);
    PointwiseInto(
        Packed(x),
        {terms.scale, terms.shift, Packed(terms.gate), Packed(terms.residual), terms.activation},
        y);
    return y;
  }

  Layer Convolve(const Convolution& convolution) override {
    if (convolution.weight.is_cuda() && SuitsKernels(convolution.input) &&
        SuitsKernels(convolution.output)) {
      if (Layer layer = DepthwiseLayer(convolution)) return layer;
      if (Layer layer = DenseLayer(convolution)) return layer;
      if (Layer layer = NarrowLayer(convolution)) return layer;
      if (Layer layer = CudnnLayer(convolution)) return layer;
    }
    return Kernels::Convolve(convolution);
  }

  Layer ConvolveInt8(const Int8Convolution& c) override {
    TORCH_CHECK(IsAmpereOrLater(c.weight), "int8 needs a GPU of compute capability 8.0 or more");
    TORCH_CHECK(SuitsKernels(c.input) && SuitsKernels(c.output), "some maps are too large");
    return [c](at::TensorList inputs) {
      const auto pair = [](Pair p) {
        return std::array{static_cast<int>(p[0]), static_cast<int>(p[1])};
      };
      at::Tensor y = at::empty(c.output, c.weight.options().dtype(c.output_dtype), kChannelsLast);
      const layers::Int8Convolution job{.in = Int8MapsOf(inputs[0]),
                                        .weights = DataOrNull<int8_t>(c.weight),
                                        .size = pair({c.weight.size(2), c.weight.size(3)}),
                                        .stride = pair(c.sliding.stride),
                                        .padding = pair(c.sliding.padding),
                                        .dilation = pair(c.sliding.dilation),
                                        .scale = DataOrNull<float>(c.scale),
                                        .bias = DataOrNull<float>(c.bias),
                                        .residual = Int8MapsOf(ResidualIn(inputs)),
                                        .residual_scale = c.residual_scale,
                                        .has_relu = c.activation == Activation::kRelu,
                                        .out = Int8MapsOf(y)};
      C10_CUDA_CHECK(layers::Int8ConvolutionAsync(job, CurrentStream()));
      return y;
    };
  }

  at::Tensor Quantise(const at::Tensor& x, float scale) override {
    if (!AreFloatMaps(x)) return Kernels::Quantise(x, scale);
    const at::Tensor packed = Packed(x);
    at::Tensor y = at::empty(x.sizes(), x.options().dtype(at::kChar), kChannelsLast);
    C10_CUDA_CHECK(
        layers::QuantiseAsync(MapsOf(packed), 1 / scale, y.data_ptr<int8_t>(), CurrentStream()));
    return y;
  }

  Layer MaxPool(int size, int stride, int padding, Shape output) override {
    return Resampling(output, [=](layers::Maps in, layers::Maps out) {
      return layers::MaxPoolAsync(in, {size, stride, padding}, out, CurrentStream());
    });
  }

  Layer Upsample(bool bilinear, bool align_corners, Shape output) override {
    using enum layers::Interpolation;
    const auto mode = !bilinear ? kNearest : align_corners ? kBilinearOnCorners : kBilinear;
    return Resampling(output, [=](layers::Maps in, layers::Maps out) {
      return layers::UpsampleAsync(in, mode, out, CurrentStream());
    });
  }

  Layer Mean(Shape output) override {
    return Resampling(output, [](layers::Maps in, layers::Maps out) {
      const int parts = layers::PartsOfMean(in.height * in.width);
      const at::Tensor scratch = at::empty({in.batch, parts, in.channels}, at::device(at::kCUDA));
      return layers::MeanAsync(in, scratch.data_ptr<float>(), out, CurrentStream());
    });
  }

  void Copy(at::TensorList results, at::TensorList targets) override {
    std::vector<layers::PlanarCopy> copies;
    for (size_t i = 0; i < targets.size(); ++i) {
      if (AreFloatMaps(results[i]) && results[i].scalar_type() == targets[i].scalar_type()) {
        copies.push_back({StridedMapsOf(results[i]), targets[i].data_ptr()});
      } else {
        targets[i].copy_(results[i]);
      }
    }
    C10_CUDA_CHECK(layers::CopyToPlanarAsync(copies, CurrentStream()));
  }

 private:
  at::Tensor Packed(const at::Tensor& x) {
    return x.defined() ? Pack(x, {ShapeOfMaps(x.sizes())}) : x;
  }

  Layer Resampling(Shape output, std::function<cudaError_t(layers::Maps, layers::Maps)> launch) {
    if (!SuitsKernels(output)) return {};
    return [this, output, launch = std::move(launch)](at::TensorList inputs) {
      TORCH_CHECK(AreFloatMaps(inputs[0]), "some maps are too large, or are not on the GPU");
      const at::Tensor x = Packed(inputs[0]);
      at::Tensor y = NewMaps(output, x);
      C10_CUDA_CHECK(launch(MapsOf(x), MapsOf(y)));
      return y;
    };
  }

  // cuDNN has ready kernels that end in a bias, a residual and ReLU. It would have to compile any
  // other ending, for each shape, so ours follows its bare convolution.
  Layer CudnnLayer(const Convolution& c) {
    const bool can_fuse = c.activation == Activation::kNone || c.activation == Activation::kRelu;
    if (const CudnnConvolution* fused =
            can_fuse ? PlanFor(ProblemOf(c, /*with_ending=*/true)) : nullptr) {
      return [c, fused](at::TensorList inputs) {
        at::Tensor y = NewMaps(c.output, c.weight);
        fused->Run({inputs[0], c.weight, c.bias, ResidualIn(inputs), y});
        return y;
      };
    }
    const CudnnConvolution* const bare = PlanFor(ProblemOf(c, /*with_ending=*/false));
    if (bare == nullptr) return {};
    return [c, bare, bias = c.bias.to(at::kFloat)](at::TensorList inputs) {
      at::Tensor y = NewMaps(c.output, c.weight);
      bare->Run({.input = inputs[0], .weight = c.weight, .output = y});
      PointwiseInto(y, {.shift = bias, .residual = ResidualIn(inputs), .activation = c.activation},
                    y);
      return y;
    };
  }

  const CudnnConvolution* PlanFor(const CudnnProblem& problem) {
    if (!plans_.contains(problem)) plans_.emplace(problem, PlanConvolution(problem));
    return plans_.at(problem).get();
  }

  std::map<CudnnProblem, std::unique_ptr<CudnnConvolution>> plans_;
};

}  // namespace

std::unique_ptr<Kernels> MakeCudaKernels() { return std::make_unique<CudaKernels>(); }

}  // namespace bevserve::runtime
