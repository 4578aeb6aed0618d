#pragma once

#include <torch/csrc/jit/api/module.h>

#include <memory>
#include <vector>

#include "server/runtime/plugins/runtime_adapter.h"
#include "server/runtime/plugins/torch/convolutions.h"
#include "server/runtime/plugins/torch/forward.h"
#include "server/runtime/plugins/torch/int8.h"

namespace bevserve::runtime {

// Makes a faster program of a frozen module, for each batch size. They must not outlive it.
class Optimiser {
 public:
  Optimiser(torch::jit::Module module, Kernels& kernels, const BevOpenOptions& options);

  // A program for inputs of these shapes. It is tried on them, and if it does not give what the
  // module does, this logs why and returns the module as it was saved. Int8 needs that check
  // to pass, and throws if it does not.
  Forward For(const std::vector<at::Tensor>& inputs);

 private:
  struct Rewritten {
    Forward forward;
    std::string report;
  };

  Rewritten Rewrite(const std::vector<at::Tensor>& inputs, const Int8Options& int8);
  // Returns the worst relative error, and throws if that is more than rounding.
  double Check(const Forward& forward, const std::vector<at::Tensor>& inputs,
               const NamedTensors& expected) const;

  torch::jit::Module module_;
  std::shared_ptr<torch::jit::Graph> graph_;  // the module's, with few operators left in place
  Kernels& kernels_;
  Convolutions convolutions_;
  Int8Options int8_;
  Log log_;
  bool has_reported_ = false;
};

}  // namespace bevserve::runtime
