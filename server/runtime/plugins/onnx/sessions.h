// Which ONNX Runtime sessions a network needs, and with what options. It makes no call to ONNX
// Runtime itself, so it is tested without a GPU.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "server/runtime/plugins/runtime_adapter.h"

namespace bevserve::runtime {

using ProviderOptions = std::unordered_map<std::string, std::string>;

// A session's providers, beside the CPU's. An empty one is not used. Each must be given to ONNX
// Runtime in one update, since an update resets the options that it does not name.
struct Providers {
  ProviderOptions tensorrt;
  ProviderOptions cuda;  // under TensorRT, it takes the operators that TensorRT lacks
  // By name, the extents that are free in the file and fixed in this session. Arithmetic on
  // shapes then becomes constant, where it would otherwise wait for the GPU.
  std::map<std::string, int64_t> fixed_axes;
};

// - `cpu` has one session.
// - `cuda` has one for each batch size, because its convolutions keep cuDNN's plan for only the
//   last shape that they saw.
// - `tensorrt` has one, whose engine covers all the sizes that were probed. Probes run under
//   `cuda`, so that the engine is built once, at the first run.
template <typename Session>
class Sessions {
 public:
  Sessions(const BevOpenOptions& options, std::function<Session(const Providers&)> open)
      : provider_(options.provider),
        device_(std::to_string(options.device)),
        engine_cache_(options.engine_cache),
        channels_last_(options.optimise != 0),
        open_(std::move(open)) {}

  // Also for reading the file's inputs and outputs. On a GPU, the next new size to run closes it.
  Session& ForProbing() {
    if (!probing_) probing_.emplace(open_({{}, CudaOptions()}));
    return *probing_;
  }

  // Call this for each input whose declared shape has a free axis. A fixed axis has no name.
  void NoteDynamicInput(const std::string& name, std::vector<std::string> axis_names = {}) {
    dynamic_inputs_[name] = std::move(axis_names);
  }

  // Call this after each probe that succeeds.
  void NoteProbed(Tensors inputs) {
    Shapes& shapes = probed_[BatchKey(inputs)];
    for (const BevTensor& input : inputs)
      shapes[input.name].assign(input.shape, input.shape + input.rank);
  }

  Session& ForRunning(Tensors inputs) {
    if (provider_ == "cpu") return ForProbing();
    const bool tensorrt = provider_ == "tensorrt";
    const int64_t key = tensorrt ? 0 : BatchKey(inputs);
    if (!running_.contains(key)) {
      probing_.reset();
      running_.emplace(key, open_({tensorrt ? TensorRtOptions(inputs) : ProviderOptions(),
                                   CudaOptions(), tensorrt ? FixedAxes({}) : FixedAxes(inputs)}));
    }
    return running_.at(key);
  }

 private:
  using Shapes = std::map<std::string, std::vector<int64_t>>;  // by input

  std::map<std::string, int64_t> FixedAxes(Tensors inputs) const {
    std::map<std::string, int64_t> extents;
    for (const BevTensor& input : inputs) {
      if (!dynamic_inputs_.contains(input.name)) continue;
      for (size_t axis = 0; const std::string& name : dynamic_inputs_.at(input.name))
        extents[name] = input.shape[axis++];
    }
    extents.erase("");
    return extents;
  }

  ProviderOptions CudaOptions() const {
    if (provider_ == "cpu") return {};
    // Timing cuDNN's algorithms would let a restart change a result's last bits. A session's shapes
    // never change, so its arena need not grow by doubling.
    return {{"device_id", device_},
            {"cudnn_conv_algo_search", "HEURISTIC"},
            {"arena_extend_strategy", "kSameAsRequested"},
            {"prefer_nhwc", channels_last_ ? "1" : "0"}};
  }

  ProviderOptions TensorRtOptions(Tensors inputs) const {
    ProviderOptions options{{"device_id", device_}};
    // TensorRT 10 would compute an fp16 file in fp32.
    if (inputs.front().element == kBevFloat16) options["trt_fp16_enable"] = "1";
    if (!engine_cache_.empty()) {
      std::filesystem::create_directories(engine_cache_);  // ONNX Runtime makes only the last
      options["trt_engine_cache_enable"] = "1";
      options["trt_engine_cache_path"] = engine_cache_;
    }
    if (!dynamic_inputs_.empty()) {
      options["trt_profile_min_shapes"] = ProfileShapes(inputs, probed_.begin()->second);
      options["trt_profile_opt_shapes"] = ProfileShapes(inputs, probed_.rbegin()->second);
      options["trt_profile_max_shapes"] = ProfileShapes(inputs, probed_.rbegin()->second);
    }
    return options;
  }

  // As "images:6x3x256x704,calibration:6x27".
  std::string ProfileShapes(Tensors inputs, const Shapes& shapes) const {
    std::string text;
    for (const BevTensor& input : inputs) {
      const std::string name = input.name;
      if (!dynamic_inputs_.contains(name)) continue;
      if (name.find_first_of(":,") != std::string::npos) {
        throw std::runtime_error("a TensorRT profile cannot name the input " + name +
                                 "; export it under a name with no colon or comma");
      }
      text += (text.empty() ? "" : ",") + name;
      for (char before = ':'; const int64_t extent : shapes.at(name))
        text += std::exchange(before, 'x') + std::to_string(extent);
    }
    return text;
  }

  std::string provider_;
  std::string device_;
  std::string engine_cache_;
  bool channels_last_;
  std::function<Session(const Providers&)> open_;
  std::map<std::string, std::vector<std::string>> dynamic_inputs_;
  std::optional<Session> probing_;
  std::map<int64_t, Shapes> probed_;    // by BatchKey()
  std::map<int64_t, Session> running_;  // likewise, or under 0 for TensorRT
};

}  // namespace bevserve::runtime
