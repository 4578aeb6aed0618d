#pragma once

#include <torch/csrc/jit/api/module.h>

#include "server/runtime/plugins/torch/forward.h"

namespace bevserve::runtime {

// A TorchScript file, frozen and moved to `device` from whichever one it was traced on.
torch::jit::Module LoadScript(const char* path, at::Device device);

// Runs the module's graph as it is.
Forward AsSaved(torch::jit::Module module);

// Takes the tensors out of nested tuples, lists and dicts. One that is inside a dict is named by
// its path, as "0.heatmap".
NamedTensors Flatten(const c10::IValue& result);

}  // namespace bevserve::runtime
