#pragma once

#include <memory>

#include "server/runtime/plugins/torch/kernels.h"

namespace bevserve::runtime {

// relu(conv2d(input) + residual + bias), on packed tensors.
struct CudnnProblem {
  at::ScalarType dtype = at::kHalf;
  Shape input{};
  Shape weight{};
  Shape output{};
  Sliding sliding;
  bool has_bias = false;
  bool has_residual = false;
  bool has_relu = false;

  auto operator<=>(const CudnnProblem&) const = default;
};

// Those that the problem lacks are undefined.
struct CudnnTensors {
  at::Tensor input;
  at::Tensor weight;
  at::Tensor bias;
  at::Tensor residual;
  at::Tensor output;
};

class CudnnConvolution {
 public:
  virtual ~CudnnConvolution() = default;
  // Enqueues on the current stream.
  virtual void Run(const CudnnTensors& tensors) const = 0;
};

// Tries cuDNN's engines on the current stream, finds the largest family of them that give the same
// bytes, and keeps the fastest of that. So the timing, which varies from one start to the next,
// changes no result. Null if cuDNN has no engine for the problem.
std::unique_ptr<CudnnConvolution> PlanConvolution(const CudnnProblem& problem);

}  // namespace bevserve::runtime
