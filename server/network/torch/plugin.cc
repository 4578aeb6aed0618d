// Runs TorchScript files and AOTInductor packages with the LibTorch of an installed PyTorch.
// scripts/build-torch-runtime builds it, and defines BEVSERVE_TORCH_CUDA if that PyTorch has CUDA.
#include <c10/core/InferenceMode.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/runtime/graph_iterator.h>
#include <torch/csrc/jit/serialization/import.h>

#ifdef BEVSERVE_TORCH_CUDA
#include <ATen/cuda/CUDAGraph.h>
#include <c10/core/Event.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#endif

#include <ATen/ops/from_blob.h>

#include <array>
#include <cstdlib>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string_view>

#include "server/network/runtime_adapter.h"

namespace bevserve::runtime {
namespace {

using ElementType = std::pair<BevElement, at::ScalarType>;
constexpr std::array<ElementType, 6> kElementTypes{{{kBevFloat32, at::kFloat},
                                                    {kBevFloat16, at::kHalf},
                                                    {kBevInt32, at::kInt},
                                                    {kBevInt64, at::kLong},
                                                    {kBevUint8, at::kByte},
                                                    {kBevBool, at::kBool}}};

using NamedTensors = std::vector<std::pair<std::string, at::Tensor>>;
using Forward = std::function<NamedTensors(const std::vector<at::Tensor>&)>;

// Takes the tensors out of nested tuples, lists and dicts. One that is inside a dict is named by
// its path, as "0.heatmap"; the others have no name.
void Flatten(const c10::IValue& value, const std::string& path, bool keyed, NamedTensors& out) {
  const auto below = [&](const std::string& step) {
    return path.empty() ? step : path + "." + step;
  };
  if (value.isTensor()) {
    out.emplace_back(keyed ? path : "", value.toTensor());
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) {
      Flatten(entry.value(), below(entry.key().toStringRef()), true, out);
    }
  } else if (value.isTuple() || value.isList()) {
    const c10::ArrayRef<c10::IValue> items =
        value.isList() ? value.toListRef() : value.toTupleRef().elements().asArrayRef();
    for (size_t i = 0; i < items.size(); ++i)
      Flatten(items[i], below(std::to_string(i)), keyed, out);
  } else {
    throw std::runtime_error("it returns a " + value.tagKind() +
                             ", where only tensors can be served");
  }
}

torch::jit::Module LoadModule(const char* path, at::Device device) try {
  return torch::jit::load(path, device);
} catch (const c10::Error& error) {
  throw std::runtime_error(
      std::string("is it a checkpoint, rather than the result of torch.jit.trace? ") +
      error.what_without_backtrace());
}

// Tracing records each layer's mode as a constant, which eval() cannot change afterwards.
void RefuseTrainingMode(const torch::jit::Module& module) {
  std::shared_ptr<torch::jit::Graph> graph = module.get_method("forward").graph()->copy();
  torch::jit::Inline(*graph);
  torch::jit::DepthFirstGraphNodeIterator nodes(graph);
  while (const torch::jit::Node* node = nodes.next()) {
    // Without running statistics, a layer uses the batch's in either mode.
    if (node->kind() == c10::aten::batch_norm &&
        node->get<bool>(c10::attr::training).value_or(false) &&
        !node->namedInput("running_mean")->mustBeNone()) {
      throw std::runtime_error(
          "its batch normalisation is in training mode; call eval() on the model, and export it "
          "again");
    }
  }
}

Forward LoadTorchScript(const char* path, at::Device device) {
  torch::jit::Module module = LoadModule(path, device);
  RefuseTrainingMode(module);        // freezing would fold such a layer away
  if (module.hasattr("training")) {  // or else it is frozen already
    module.eval();
    module = torch::jit::freeze(module);
  }
  return [module](const std::vector<at::Tensor>& inputs) mutable {
    // The optimiser recompiles after a few runs, which would stall a request and change its bytes.
    const torch::jit::GraphOptimizerEnabledGuard as_saved(false);
    NamedTensors outputs;
    Flatten(module.forward({inputs.begin(), inputs.end()}), "", false, outputs);
    return outputs;
  };
}

// An AOTInductor package reads each input with the strides that it was exported with, whatever it
// is given. It does not say what they are, and checks them only if a variable is set at its first
// run.
class Package {
 public:
  Package(const char* path, at::Device device, void* stream)
      : path_(path), device_(device), stream_(stream), loader_(Load()) {
    const std::string built_for = loader_->get_metadata()["AOTI_DEVICE_KEY"];
    if (at::Device(built_for).type() != device.type())
      throw std::runtime_error("it was compiled for " + built_for + ", not for " + device.str());
  }

  NamedTensors operator()(const std::vector<at::Tensor>& inputs) {
    if (!channels_last_) channels_last_ = FindLayouts(inputs);
    NamedTensors outputs;
    for (at::Tensor& output : loader_->run(InLayouts(inputs, *channels_last_), stream_))
      outputs.emplace_back("", std::move(output));
    return outputs;
  }

 private:
  using Loader = torch::inductor::AOTIModelPackageLoader;
  using Layouts = unsigned;  // a bit for each input with four or five axes: channels last

  static bool HasChannels(const at::Tensor& input) { return input.dim() == 4 || input.dim() == 5; }

  static std::vector<at::Tensor> InLayouts(std::vector<at::Tensor> inputs, Layouts layouts) {
    for (at::Tensor& input : inputs) {
      if (!HasChannels(input)) continue;
      if ((layouts & 1) != 0)
        input = input.to(
            input.options(), false, /*copy=*/true,
            input.dim() == 4 ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::ChannelsLast3d);
      layouts >>= 1;
    }
    return inputs;
  }

  // Run on one thread, it records no events of its own, and so can be captured in a graph.
  std::shared_ptr<Loader> Load() const {
    return std::make_shared<Loader>(path_, "model", /*run_single_threaded=*/true, /*num_runners=*/1,
                                    device_.index());
  }

  // Tries each on a copy that checks. The one that serves must not, since the checks also refuse a
  // batch of 1 wherever the batch axis is dynamic.
  Layouts FindLayouts(const std::vector<at::Tensor>& inputs) const {
    struct Checks {
      Checks() { setenv("AOTI_RUNTIME_CHECK_INPUTS", "1", /*overwrite=*/1); }
      ~Checks() { setenv("AOTI_RUNTIME_CHECK_INPUTS", "0", /*overwrite=*/1); }
    };
    const Checks on;
    const std::shared_ptr<Loader> checking = Load();
    std::vector<std::vector<at::Tensor>> batches{inputs};
    if (inputs[0].size(0) == 1) {
      batches.emplace_back();
      for (const at::Tensor& input : inputs)
        batches.back().push_back(input.repeat_interleave(2, 0));
    }
    for (Layouts layouts = 0; layouts >> std::ranges::count_if(inputs, HasChannels) == 0;
         ++layouts) {
      for (const std::vector<at::Tensor>& batch : batches) {
        try {
          for (const at::Tensor& output : checking->run(InLayouts(batch, layouts), stream_))
            static_cast<void>(output.cpu());  // its kernels must end before it is unloaded
          return layouts;
        } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): it has printed why
        }
      }
    }
    throw std::runtime_error(
        "it was exported for inputs of another shape or dtype, or with strides "
        "that are neither contiguous nor channels last");
  }

  std::string path_;
  at::Device device_;
  void* stream_;
  std::shared_ptr<Loader> loader_;
  std::optional<Layouts> channels_last_;
};

// Where a network's work goes.
class Executor {
 public:
  virtual ~Executor() = default;
  virtual at::Device device() const { return at::kCPU; }
  virtual void* stream() const { return nullptr; }
  virtual void Once(const std::function<void()>& work) { work(); }
  // `work` does the same each time for a given `batch`.
  virtual void Repeatedly(int64_t /*batch*/, const std::function<void()>& work) { work(); }
};

#ifdef BEVSERVE_TORCH_CUDA
c10::cuda::CUDAStream ServersStream(const BevOpenOptions& options) {
  return c10::cuda::getStreamFromExternal(static_cast<cudaStream_t>(options.stream),
                                          static_cast<c10::DeviceIndex>(options.device));
}

class CudaExecutor final : public Executor {
 public:
  explicit CudaExecutor(const BevOpenOptions& options)
      : stream_(ServersStream(options)), use_graphs_(options.cuda_graphs != 0) {}

  at::Device device() const override { return stream_.device(); }
  void* stream() const override { return stream_.stream(); }

  void Once(const std::function<void()>& work) override {
    const c10::cuda::CUDAStreamGuard guard(stream_);
    work();
  }

  void Repeatedly(int64_t batch, const std::function<void()>& work) override {
    const c10::cuda::CUDAStreamGuard guard(stream_);
    if (!use_graphs_) return work();
    std::unique_ptr<at::cuda::CUDAGraph>& graph = graphs_[batch];
    if (!graph) graph = Capture(work);
    graph->replay();
  }

 private:
  std::unique_ptr<at::cuda::CUDAGraph> Capture(const std::function<void()>& work) const {
    work();  // libraries choose their kernels and make their handles here, outside the capture
    stream_.synchronize();
    c10::cuda::CUDACachingAllocator::emptyCache();
    auto graph = std::make_unique<at::cuda::CUDAGraph>();
    try {
      graph->capture_begin(pool_, cudaStreamCaptureModeThreadLocal);
      work();
      graph->capture_end();
    } catch (const std::exception& error) {
      static_cast<void>(graph.release());  // its destructor cannot end a failed capture
      throw std::runtime_error(
          std::string(error.what()) +
          "\nIt cannot be recorded as a CUDA graph; give it `cuda_graphs: false`.");
    }
    return graph;
  }

  c10::cuda::CUDAStream stream_;
  bool use_graphs_;
  // The graphs can share memory, since they run one at a time and keep nothing in it between runs.
  c10::cuda::MempoolId_t pool_ = at::cuda::graph_pool_handle();
  std::map<int64_t, std::unique_ptr<at::cuda::CUDAGraph>> graphs_;
};

// For a network with custom operators. Many launch their kernels on the default stream, whichever
// is current, as torchvision 0.26's deformable convolution does. On another stream those would race
// with the rest of the network, and a CUDA graph would leave them out.
class DefaultStreamExecutor final : public Executor {
 public:
  explicit DefaultStreamExecutor(const BevOpenOptions& options)
      : servers_(ServersStream(options)),
        default_(c10::cuda::getDefaultCUDAStream(servers_.device_index())) {}

  at::Device device() const override { return default_.device(); }
  void* stream() const override { return default_.stream(); }

  void Once(const std::function<void()>& work) override {
    const c10::cuda::CUDAStreamGuard guard(default_);
    OrderAfter(servers_, default_);
    try {
      work();
    } catch (...) {
      OrderAfter(default_, servers_);  // what it had enqueued may still use the server's buffers
      throw;
    }
    OrderAfter(default_, servers_);
  }

  void Repeatedly(int64_t /*batch*/, const std::function<void()>& work) override { Once(work); }

 private:
  void OrderAfter(const c10::cuda::CUDAStream& earlier, const c10::cuda::CUDAStream& later) {
    event_.record(earlier);
    event_.block(later);
  }

  c10::cuda::CUDAStream servers_;
  c10::cuda::CUDAStream default_;
  c10::Event event_{at::kCUDA};
};
#endif

std::unique_ptr<Executor> MakeExecutor(const BevOpenOptions& options) {
  const std::string_view provider = options.provider;
  if (provider == "cpu") return std::make_unique<Executor>();
  if (provider != "cuda") throw std::runtime_error("LibTorch's providers are cpu and cuda");
#ifdef BEVSERVE_TORCH_CUDA
  if (*options.libraries != nullptr) return std::make_unique<DefaultStreamExecutor>(options);
  return std::make_unique<CudaExecutor>(options);
#else
  throw std::runtime_error(
      "the plug-in was built against a PyTorch without CUDA; run scripts/build-torch-runtime with "
      "another, or give the network `provider: cpu`");
#endif
}

class TorchNetwork {
 public:
  explicit TorchNetwork(const BevOpenOptions& options) : executor_(MakeExecutor(options)) {
    const at::Device device = executor_->device();
    executor_->Once([&] {
      forward_ = std::string_view(options.path).ends_with(".pt2")
                     ? Package(options.path, device, executor_->stream())
                     : LoadTorchScript(options.path, device);
    });
  }

#ifdef BEVSERVE_TORCH_CUDA
  // PyTorch would keep a reloaded model's memory in its cache.
  ~TorchNetwork() {
    const bool on_gpu = executor_->device().is_cuda();
    executor_.reset();
    forward_ = nullptr;
    try {
      if (on_gpu) c10::cuda::CUDACachingAllocator::emptyCache();
    } catch (const c10::Error&) {  // the GPU has failed, which the frames report
    }
  }
#endif

  static Descriptions DescribeInputs() { return {}; }

  Descriptions Probe(Tensors inputs) {
    const c10::InferenceMode no_gradients;
    Descriptions outputs;
    executor_->Once([&] {
      for (const auto& [name, tensor] : forward_(Borrow(inputs))) {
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
    executor_->Repeatedly(inputs.front().shape[0], [&] {
      const NamedTensors results = forward_(Borrow(inputs));
      const std::vector<at::Tensor> targets = Borrow(outputs);
      for (size_t i = 0; i < targets.size(); ++i) {
        const at::Tensor& result = results.at(i).second;
        if (result.sizes() != targets[i].sizes()) {  // copy_() would broadcast
          throw std::runtime_error(c10::str("output ", i, " has the shape ", result.sizes(),
                                            ", but had ", targets[i].sizes(), " at start-up"));
        }
        targets[i].copy_(result);
      }
    });
  }

 private:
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

  Forward forward_;
  std::unique_ptr<Executor> executor_;  // its graphs go before the weights that they point to
};

}  // namespace
}  // namespace bevserve::runtime

const BevRuntime* BevGetRuntime() {
  return bevserve::runtime::Adapter<bevserve::runtime::TorchNetwork>::Get();
}
