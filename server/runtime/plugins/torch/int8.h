// Runs some of a network's convolutions on 8-bit integers. A value v is held as round(v / scale),
// with one scale for all of an input, and one for each filter.
#pragma once

#include <fstream>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "server/runtime/plugins/torch/chains.h"
#include "server/runtime/plugins/torch/convolutions.h"

namespace bevserve::runtime {

// A network either uses scales, or records the ranges that they are made from, or does neither.
struct Int8Options {
  std::vector<float> scales;  // of each convolution's input, by Chain::number; 0 for no int8
  std::shared_ptr<std::ofstream> ranges;
};

// The numbers of the chains that int8 would speed up.
std::set<int64_t> WorthQuantising(const std::vector<Chain>& chains);

// Wraps a chain's layer. Each run then adds a line to `file`: the chain's number, the scale that
// suits its input best, and the relative error that int8 would give the convolution's result.
Layer RecordingRanges(Layer layer, const Chain& chain, std::shared_ptr<std::ofstream> file);

// Which chains run in int8, and which values pass between them as int8.
class Int8Plan {
 public:
  Int8Plan(const std::vector<Chain>& chains, const std::vector<float>& scales);

  // 0 if the chain stays as it is.
  float InputScale(const Chain& chain) const;
  // 0 if the value is made in floating point.
  float StoredScale(const torch::jit::Value* value) const;

  // Its first input must be int8. Its residual and its output are int8 if they are stored so.
  Layer MakeLayer(const Chain& chain, Convolutions& convolutions) const;

 private:
  std::set<int64_t> chosen_;
  std::map<const torch::jit::Value*, float> input_scales_;
  std::set<const torch::jit::Value*> stored_;
};

}  // namespace bevserve::runtime
