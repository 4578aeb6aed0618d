#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <string>
#include <utility>
#include <vector>

namespace bevserve::runtime {

// A name is empty if the file gives none.
using NamedTensors = std::vector<std::pair<std::string, at::Tensor>>;

// One way to run a network, on the current stream.
using Forward = std::function<NamedTensors(const std::vector<at::Tensor>& inputs)>;

}  // namespace bevserve::runtime
