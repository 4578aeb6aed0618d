// The layers of a network that cuDNN and PyTorch run slowly with channels last. They are in a
// shared library of their own, so that users can build the LibTorch plug-in with no CUDA compiler.
//
// Each call enqueues on `stream`, and neither allocates nor waits. It computes in fp32, passes NaN
// on as PyTorch does, and gives the same bytes for the same inputs.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstdint>
#include <span>

#include "kernels/detail/layers/activation.h"
#include "kernels/views.h"

#pragma GCC visibility push(default)

namespace bevserve::layers {

// A thread moves this much at once, so a pixel's channels must fill a whole number of them.
inline constexpr int kVectorBytes = 16;

// Dense feature maps, [batch,height,width,channels], with fewer than 2^31 values.
struct Maps {
  void* data = nullptr;
  DType dtype = DType::kFloat16;
  int batch = 0;
  int height = 0;
  int width = 0;
  int channels = 0;
};

// Feature maps in any layout. Both arrays are in PyTorch's order: batch, channel, row, column.
struct StridedMaps {
  const void* data = nullptr;
  DType dtype = DType::kFloat16;
  std::array<int, 4> shape{};
  std::array<int, 4> strides{};
};

// A square window that slides over the maps.
struct Window {
  int size = 1;
  int stride = 1;
  int padding = 0;
};

// activation((x * scale + shift) * gate + residual). A null term is left out.
struct Pointwise {
  const float* scale = nullptr;    // [channels]
  const float* shift = nullptr;    // [channels]
  const void* gate = nullptr;      // [batch,channels], in the maps' dtype
  const void* residual = nullptr;  // like the maps
  Activation activation = Activation::kNone;
};

// `out` may be `in`.
cudaError_t PointwiseAsync(Maps in, Pointwise terms, Maps out, cudaStream_t stream);

// Writes each value times `factor`, rounded and clamped to -127..127.
cudaError_t QuantiseAsync(Maps in, float factor, int8_t* out, cudaStream_t stream);

cudaError_t MaxPoolAsync(Maps in, Window window, Maps out, cudaStream_t stream);

// PyTorch's modes. kBilinearOnCorners is `bilinear` with `align_corners`.
enum class Interpolation : uint8_t { kNearest, kBilinear, kBilinearOnCorners };

cudaError_t UpsampleAsync(Maps in, Interpolation mode, Maps out, cudaStream_t stream);

int PartsOfMean(int pixels);

// `out` has one pixel. `scratch` is [batch,PartsOfMean(),channels].
cudaError_t MeanAsync(Maps in, float* scratch, Maps out, cudaStream_t stream);

// A convolution of 1 x 1 on maps of one pixel. `weights` are [out.channels,in.channels].
cudaError_t DenseAsync(Maps in, const void* weights, Pointwise then, Maps out, cudaStream_t stream);

bool HasDepthwiseKernel(Window window);

// `weights` are [size,size,channels], in the maps' dtype.
cudaError_t DepthwiseAsync(Maps in, const void* weights, Window window, Pointwise then, Maps out,
                           cudaStream_t stream);

// A convolution of 3 x 3 with a padding of 1, in which each group has this many outputs. The last
// layers of a detector's branches make one, and cuDNN would launch a kernel for each group.
inline constexpr int kNarrowOutputs = 8;

// `weights` are [out.channels,3,3,inputs of a group], in the maps' dtype. Those inputs must be
// whole vectors. It multiplies fp32 as TF32, and needs compute capability 8.0.
cudaError_t NarrowConvolutionAsync(Maps in, const void* weights, const float* bias, Maps out,
                                   cudaStream_t stream);

// Maps of int8, or else of their `dtype`.
struct Int8Maps : Maps {
  bool is_int8 = true;
};

// relu(convolution * scale + bias + residual * residual_scale), with sums in int32. An output of
// int8 is rounded and clamped to -127..127. Channels come in multiples of 16, and each pair is for
// rows and then columns.
struct Int8Convolution {
  Int8Maps in;
  const int8_t* weights = nullptr;  // [out.channels,size[0],size[1],in.channels]
  std::array<int, 2> size{1, 1};
  std::array<int, 2> stride{1, 1};
  std::array<int, 2> padding{0, 0};
  std::array<int, 2> dilation{1, 1};
  const float* scale = nullptr;  // [out.channels]
  const float* bias = nullptr;   // [out.channels]
  Int8Maps residual;             // left out if its data is null
  float residual_scale = 1;
  bool has_relu = false;
  Int8Maps out;
};

// It needs compute capability 8.0.
cudaError_t Int8ConvolutionAsync(const Int8Convolution& convolution, cudaStream_t stream);

// Moves each square of `block` x `block` pixels into the channels of one, as pixel_unshuffle does,
// having padded the top and the left. What `out` has beyond the input becomes zero. With a block of
// 1, this only changes the layout.
cudaError_t RepackAsync(StridedMaps in, int block, int padding, Maps out, cudaStream_t stream);

struct PlanarCopy {
  StridedMaps from;
  void* to = nullptr;  // dense, with channels first
};

// Many copies share each launch.
cudaError_t CopyToPlanarAsync(std::span<const PlanarCopy> copies, cudaStream_t stream);

}  // namespace bevserve::layers

#pragma GCC visibility pop
