#pragma once

#include <torch/csrc/jit/api/module.h>

#include <memory>
#include <vector>

#include "server/network/runtime_adapter.h"
#include "server/network/torch/convolutions.h"
#include "server/network/torch/forward.h"

namespace bevserve::runtime {

// Makes a faster program of a frozen module, for each batch size. They must not outlive it.
class Optimiser {
 public:
  Optimiser(torch::jit::Module module, Kernels& kernels, Log log);

  // A program for inputs of these shapes. It is tried on them, and if it does not give what the
  // module does, this logs why and returns the module as it was saved.
  Forward For(const std::vector<at::Tensor>& inputs);

 private:
  // Throws if it differs.
  Forward Optimise(const std::vector<at::Tensor>& inputs, const NamedTensors& expected);

  torch::jit::Module module_;
  std::shared_ptr<torch::jit::Graph> graph_;  // the module's, with few operators left in place
  Kernels& kernels_;
  Convolutions convolutions_;
  Log log_;
  bool has_reported_ = false;
};

}  // namespace bevserve::runtime
