#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "server/runtime/plugins/torch/kernels.h"

namespace bevserve::runtime {

// Tensor cores take channels in multiples of this.
constexpr int64_t RoundUpChannels(int64_t channels) { return (channels + 7) / 8 * 8; }

// What one step of int8 stands for, in each filter of a weight: [filters,1,1,1].
at::Tensor FilterScales(const at::Tensor& weight);

// Likewise for a convolution's maps. 0 is for those that are not int8.
struct MapScales {
  float input = 0;
  float residual = 0;
  float output = 0;
};

// Puts convolutions into the forms that run fastest. A network has one, so that its programs for
// all batch sizes share the weights that this makes.
class Convolutions {
 public:
  explicit Convolutions(Kernels& kernels) : kernels_(kernels) {}

  // One convolution that does the work of several that are alike but for their widths. The outputs
  // of part i start at channel i times the result's width over the number of parts. The parts read
  // the same input, or if `grouped`, each its own equal share of one.
  Convolution Join(std::span<const Convolution> parts, bool grouped);

  // Its inputs may have any layout.
  Layer MakeLayer(const Convolution& convolution);
  // Its input must be int8, as Kernels::Quantise() gives it.
  Layer MakeInt8Layer(const Convolution& convolution, MapScales scales);

 private:
  Convolution WithoutAwkwardGroups(Convolution convolution);
  // Widens `input` to whole runs.
  Layer ConvolveInRuns(Convolution packed, Packing& input);
  at::Tensor Remember(const std::string& how, const std::vector<at::Tensor>& sources,
                      const std::function<at::Tensor()>& make);

  Kernels& kernels_;
  // The value holds the sources too, so that no other tensor takes one's address.
  std::map<std::pair<std::string, std::vector<const void*>>,
           std::pair<at::Tensor, std::vector<at::Tensor>>>
      weights_;
};

}  // namespace bevserve::runtime
