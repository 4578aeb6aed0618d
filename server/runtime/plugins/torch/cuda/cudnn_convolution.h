#pragma once

#include <future>
#include <memory>

#include "server/runtime/plugins/torch/kernels.h"

namespace bevserve::runtime {

// relu(conv2d(input) * scale + residual + bias) * rescale, on packed tensors. Only an input of int8
// has the two factors, and those and its bias are fp32.
struct CudnnProblem {
  at::ScalarType dtype = at::kHalf;  // of the input and the weight
  at::ScalarType residual_dtype = dtype;
  at::ScalarType output_dtype = dtype;
  Shape input{};
  Shape weight{};
  Shape output{};
  Sliding sliding;
  bool has_bias = false;
  bool has_residual = false;
  bool has_relu = false;
  bool has_rescale = false;

  auto operator<=>(const CudnnProblem&) const = default;
};

// Those that the problem lacks are undefined.
struct CudnnTensors {
  at::Tensor input;
  at::Tensor weight;
  at::Tensor bias;
  at::Tensor residual;
  at::Tensor output;
  at::Tensor scale;
  at::Tensor rescale;
};

class CudnnConvolution {
 public:
  virtual ~CudnnConvolution() = default;
  // Enqueues on the current stream.
  virtual void Run(const CudnnTensors& tensors) const = 0;
};

// Null if cuDNN has no engine for the problem.
using CudnnPlan = std::shared_future<std::unique_ptr<CudnnConvolution>>;

// Engines that must be compiled start compiling on other threads. The plan's first get() tries them
// on the current stream, finds the largest family that give the same bytes, and keeps the fastest
// of that. So the timing, which varies from one start to the next, changes no result.
CudnnPlan PlanConvolution(const CudnnProblem& problem);

}  // namespace bevserve::runtime
