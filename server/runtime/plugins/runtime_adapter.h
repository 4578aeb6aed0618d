// For plug-ins: makes a BevRuntime from a C++ class that reports errors by throwing.
#pragma once

#include <algorithm>
#include <deque>
#include <exception>
#include <functional>
#include <numeric>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "server/runtime/plugins/runtime_api.h"

namespace bevserve::runtime {

using Tensors = std::span<const BevTensor>;

inline std::span<const int64_t> ShapeOf(const BevTensor& tensor) {
  return {tensor.shape, static_cast<size_t>(tensor.rank)};
}

// A number that grows with the batch size, which is not the first extent in [1,N,3,H,W].
inline int64_t BatchKey(Tensors inputs) {
  const std::span<const int64_t> shape = ShapeOf(inputs.front());
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

// The server's log, for one network.
class Log {
 public:
  explicit Log(const BevOpenOptions& options) : write_(options.log), label_(options.label) {}
  void Info(const std::string& text) const { write_(0, label_.c_str(), text.c_str()); }
  void Warn(const std::string& text) const { write_(1, label_.c_str(), text.c_str()); }

 private:
  decltype(BevOpenOptions::log) write_;
  std::string label_;
};

// Owns what a BevTensors of descriptions points to.
class Descriptions {
 public:
  void Add(const std::string& name, BevElement element, std::span<const int64_t> shape) {
    if (shape.size() > size_t{kBevMaxRank}) throw std::runtime_error(name + " has too many axes");
    BevTensor& tensor = tensors_.emplace_back();
    tensor.name = names_.emplace_back(name).c_str();
    tensor.element = element;
    tensor.rank = static_cast<int32_t>(shape.size());
    std::ranges::copy(shape, tensor.shape);
  }

  BevTensors view() const { return {tensors_.data(), static_cast<int32_t>(tensors_.size())}; }

 private:
  std::deque<std::string> names_;
  std::vector<BevTensor> tensors_;
};

// `Network` has a constructor from BevOpenOptions, and DescribeInputs(), Probe() and Run().
template <typename Network>
class Adapter {
 public:
  static const BevRuntime* Get() {
    static constexpr BevRuntime kRuntime{kBevRuntimeVersion, Open,  Close,
                                         DescribeInputs,     Probe, Run};
    return &kRuntime;
  }

 private:
  struct Opened {
    Network network;
    Descriptions last;
  };

  template <typename Call>
  static const char* Guard(Call call) {
    static thread_local std::string message;
    try {
      call();
      return nullptr;
    } catch (const std::exception& error) {
      message = error.what();
      return message.c_str();
    }
  }

  static Opened& Of(void* network) { return *static_cast<Opened*>(network); }
  static Tensors Span(BevTensors tensors) {
    return {tensors.items, static_cast<size_t>(tensors.count)};
  }

  static const char* Open(const BevOpenOptions* options, void** network) {
    return Guard([&] { *network = new Opened{Network(*options), {}}; });
  }
  static void Close(void* network) { delete &Of(network); }
  static const char* DescribeInputs(void* network, BevTensors* inputs) {
    return Guard(
        [&] { *inputs = (Of(network).last = Of(network).network.DescribeInputs()).view(); });
  }
  static const char* Probe(void* network, BevTensors inputs, BevTensors* outputs) {
    return Guard(
        [&] { *outputs = (Of(network).last = Of(network).network.Probe(Span(inputs))).view(); });
  }
  static const char* Run(void* network, BevTensors inputs, BevTensors outputs) {
    return Guard([&] { Of(network).network.Run(Span(inputs), Span(outputs)); });
  }
};

}  // namespace bevserve::runtime
