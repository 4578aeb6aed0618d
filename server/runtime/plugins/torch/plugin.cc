// Runs TorchScript files and AOTInductor packages with the LibTorch of an installed PyTorch.
// scripts/build-torch-runtime builds it, and defines BEVSERVE_TORCH_CUDA if that PyTorch has CUDA.
#include <ATen/ops/from_blob.h>
#include <c10/core/InferenceMode.h>

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string_view>

#include "server/runtime/plugins/runtime_adapter.h"
#include "server/runtime/plugins/torch/executor.h"
#include "server/runtime/plugins/torch/optimiser.h"
#include "server/runtime/plugins/torch/package.h"
#include "server/runtime/plugins/torch/script.h"

namespace bevserve::runtime {
namespace {

using ElementType = std::pair<BevElement, at::ScalarType>;
constexpr std::array<ElementType, 6> kElementTypes{{{kBevFloat32, at::kFloat},
                                                    {kBevFloat16, at::kHalf},
                                                    {kBevInt32, at::kInt},
                                                    {kBevInt64, at::kLong},
                                                    {kBevUint8, at::kByte},
                                                    {kBevBool, at::kBool}}};

std::unique_ptr<Executor> MakeExecutor(const BevOpenOptions& options) {
  const std::string_view provider = options.provider;
  if (provider == "cpu") return std::make_unique<Executor>();
  if (provider != "cuda") throw std::runtime_error("LibTorch's providers are cpu and cuda");
#ifdef BEVSERVE_TORCH_CUDA
  return MakeCudaExecutor(options);
#else
  throw std::runtime_error(
      "the plug-in was built against a PyTorch without CUDA; run scripts/build-torch-runtime with "
      "another, or give the network `provider: cpu`");
#endif
}

class TorchNetwork {
 public:
  explicit TorchNetwork(const BevOpenOptions& options) : executor_(MakeExecutor(options)) {
    RefuseExportedProgram(options.path);
    const at::Device device = executor_->device();
    kernels_ = executor_->MakeKernels();
    executor_->Once([&] {
      if (std::string_view(options.path).ends_with(".pt2")) {
        as_saved_ = LoadPackage(options.path, device, executor_->stream());
        return;
      }
      const torch::jit::Module module = LoadScript(options.path, device);
      as_saved_ = AsSaved(module);
      if (options.optimise != 0) optimiser_.emplace(module, *kernels_, options);
    });
  }

#ifdef BEVSERVE_TORCH_CUDA
  // PyTorch would keep a reloaded model's memory in its cache.
  ~TorchNetwork() {
    const bool on_gpu = executor_->device().is_cuda();
    executor_.reset();
    by_batch_size_.clear();
    optimiser_.reset();
    as_saved_ = nullptr;
    if (on_gpu) ReleaseCachedGpuMemory();
  }
#endif

  static Descriptions DescribeInputs() { return {}; }

  Descriptions Probe(Tensors inputs) {
    const c10::InferenceMode no_gradients;
    Descriptions outputs;
    executor_->Once([&] {
      for (const auto& [name, tensor] : as_saved_(Borrow(inputs))) {
        const auto* type =
            std::ranges::find(kElementTypes, tensor.scalar_type(), &ElementType::second);
        outputs.Add(name, type == kElementTypes.end() ? kBevUnsupported : type->first,
                    tensor.sizes());
      }
    });
    return outputs;
  }

  void Run(Tensors inputs, Tensors outputs) {
    const c10::InferenceMode no_gradients;
    const int64_t batch = BatchKey(inputs);
    Forward& forward = by_batch_size_[batch];
    if (!forward)
      executor_->Once([&] { forward = optimiser_ ? optimiser_->For(Borrow(inputs)) : as_saved_; });
    executor_->Repeatedly(batch, [&] { Deliver(forward(Borrow(inputs)), Borrow(outputs)); });
  }

 private:
  void Deliver(const NamedTensors& outputs, const std::vector<at::Tensor>& targets) const {
    std::vector<at::Tensor> results;
    for (size_t i = 0; i < targets.size(); ++i) {
      const at::Tensor& result = results.emplace_back(outputs.at(i).second);
      if (result.sizes() != targets[i].sizes()) {
        throw std::runtime_error(c10::str("output ", i, " has the shape ", result.sizes(),
                                          ", but had ", targets[i].sizes(), " at start-up"));
      }
    }
    kernels_->Copy(results, targets);
  }

  std::vector<at::Tensor> Borrow(Tensors tensors) const {
    std::vector<at::Tensor> borrowed;
    for (const BevTensor& tensor : tensors) {
      const at::ScalarType type =
          std::ranges::find(kElementTypes, tensor.element, &ElementType::first)->second;
      borrowed.push_back(at::from_blob(tensor.data, at::IntArrayRef(tensor.shape, tensor.rank),
                                       at::TensorOptions(type).device(executor_->device())));
    }
    return borrowed;
  }

  // Each may point into those above it.
  std::unique_ptr<Kernels> kernels_;
  Forward as_saved_;
  std::optional<Optimiser> optimiser_;
  std::map<int64_t, Forward> by_batch_size_;  // by BatchKey()
  std::unique_ptr<Executor> executor_;
};

}  // namespace
}  // namespace bevserve::runtime

const BevRuntime* BevGetRuntime() {
  return bevserve::runtime::Adapter<bevserve::runtime::TorchNetwork>::Get();
}
