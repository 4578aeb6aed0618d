#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <functional>
#include <memory>

#include "server/runtime/plugins/runtime_api.h"
#include "server/runtime/plugins/torch/kernels.h"

namespace bevserve::runtime {

// Where a network's work goes. This one is the CPU.
class Executor {
 public:
  virtual ~Executor() = default;
  virtual at::Device device() const { return at::kCPU; }
  virtual void* stream() const { return nullptr; }
  virtual std::unique_ptr<Kernels> MakeKernels() const { return std::make_unique<Kernels>(); }
  virtual void Once(const std::function<void()>& work) { work(); }
  // `work` does the same each time for a given `batch`.
  virtual void Repeatedly(int64_t /*batch*/, const std::function<void()>& work) { work(); }
};

// These are in cuda/, which is built only for a PyTorch that has CUDA.
std::unique_ptr<Executor> MakeCudaExecutor(const BevOpenOptions& options);
void ReleaseCachedGpuMemory();

}  // namespace bevserve::runtime
