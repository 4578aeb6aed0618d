// Runs .onnx files with whichever build of ONNX Runtime is at hand.
#include <dlfcn.h>

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>
#include <onnxruntime_run_options_config_keys.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <string_view>

#include "server/runtime/plugins/onnx/cuda_graph.h"
#include "server/runtime/plugins/onnx/sessions.h"
#include "server/runtime/plugins/runtime_adapter.h"

namespace bevserve::runtime {
namespace {

struct ElementType {
  BevElement ours;
  ONNXTensorElementDataType theirs;
  size_t bytes;
};
constexpr std::array<ElementType, 6> kElementTypes{{
    {kBevFloat32, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, 4},
    {kBevFloat16, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16, 2},
    {kBevInt32, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32, 4},
    {kBevInt64, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, 8},
    {kBevUint8, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8, 1},
    {kBevBool, ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL, 1},
}};

template <typename Info>
void Describe(const std::string& name, const Info& info, Descriptions& out) {
  const auto* type = std::ranges::find(kElementTypes, info.GetElementType(), &ElementType::theirs);
  out.Add(name, type == kElementTypes.end() ? kBevUnsupported : type->ours, info.GetShape());
}

// What to open, in order, ending with ONNX Runtime. It is not linked, so that a user can swap in a
// GPU build. scripts/install-runtime puts one beside this plug-in's folder, with a list of its
// files.
std::vector<std::string> LibrariesToOpen() {
  if (const char* chosen = std::getenv("BEVSERVE_ONNXRUNTIME")) return {chosen};
  Dl_info plugin{};
  dladdr(reinterpret_cast<void*>(&BevGetRuntime), &plugin);
  const auto folder = std::filesystem::path(plugin.dli_fname).parent_path() / "../runtimes/onnx";
  std::vector<std::string> paths;
  std::ifstream list(folder / "libraries.txt");
  for (std::string line; std::getline(list, line);) paths.push_back(folder / line);
  return paths.empty() ? std::vector<std::string>{"libonnxruntime.so.1"} : paths;
}

Ort::Env LoadLibrary() {
  void* library = nullptr;
  for (const std::string& path : LibrariesToOpen()) {
    library = dlopen(path.c_str(), RTLD_NOW);
    if (library == nullptr) throw std::runtime_error(dlerror());
  }
  void* entry = dlsym(library, "OrtGetApiBase");
  if (entry == nullptr) throw std::runtime_error(dlerror());
  const OrtApiBase* base = reinterpret_cast<decltype(&OrtGetApiBase)>(entry)();
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (api == nullptr) {
    throw std::runtime_error(std::string("ONNX Runtime ") + base->GetVersionString() +
                             " is too old; use 1." + std::to_string(ORT_API_VERSION) + " or later");
  }
  Ort::InitApi(api);
  // Errors reach the server as exceptions; printed too, they would break a log of JSON.
  return {ORT_LOGGING_LEVEL_FATAL, "bevserve"};
}

Ort::Env& Environment() {
  // Never destroyed: at exit, the library may have gone first.
  static auto* const environment = new Ort::Env(LoadLibrary());
  return *environment;
}

void Require(const std::string& provider) {
  const std::vector<std::string> available = Ort::GetAvailableProviders();
  if (std::ranges::count(available, provider) > 0) return;
  std::string message = "this build of ONNX Runtime lacks " + provider + " (it has";
  for (const std::string& name : available) message += " " + name;
  throw std::runtime_error(message +
                           "); run `scripts/install-runtime onnx`, set BEVSERVE_ONNXRUNTIME to a "
                           "GPU build of libonnxruntime, "
                           "or give the network `provider: cpu`");
}

Ort::Session OpenSession(const std::string& path, const std::vector<std::string>& libraries,
                         void* stream, const Providers& providers) {
  Ort::SessionOptions session;
  // Idle threads would otherwise spin, and take the cores that decode the next frame.
  session.AddConfigEntry("session.intra_op.allow_spinning", "0");
  for (const std::string& library : libraries) session.RegisterCustomOpsLibrary(library.c_str());
  for (const auto& [axis, extent] : providers.fixed_axes)
    Ort::ThrowOnError(Ort::GetApi().AddFreeDimensionOverrideByName(session, axis.c_str(), extent));
  // Update() resets every option that it does not name, so the stream is set after it.
  if (!providers.tensorrt.empty()) {
    Ort::TensorRTProviderOptions tensorrt;
    tensorrt.Update(providers.tensorrt);
    tensorrt.UpdateWithValue("user_compute_stream", stream);
    session.AppendExecutionProvider_TensorRT_V2(*tensorrt);
  }
  if (!providers.cuda.empty()) {
    Ort::CUDAProviderOptions cuda;
    cuda.Update(providers.cuda);
    cuda.UpdateWithValue("user_compute_stream", stream);
    session.AppendExecutionProvider_CUDA_V2(*cuda);
  }
  return {Environment(), path.c_str(), session};
}

Sessions<Ort::Session> MakeSessions(const BevOpenOptions& options) {
  Environment();  // every other call needs the library
  const std::string_view provider = options.provider;
  if (provider == "tensorrt") Require("TensorrtExecutionProvider");
  if (provider != "cpu") Require("CUDAExecutionProvider");
  std::vector<std::string> libraries;
  for (const char* const* path = options.libraries; *path != nullptr; ++path)
    libraries.emplace_back(*path);
  return {options, [path = std::string(options.path), libraries,
                    stream = options.stream](const Providers& providers) {
            return OpenSession(path, libraries, stream, providers);
          }};
}

class OnnxNetwork {
 public:
  explicit OnnxNetwork(const BevOpenOptions& options)
      : sessions_(MakeSessions(options)),
        memory_(std::string_view(options.provider) == "cpu" ? "Cpu" : "Cuda", OrtDeviceAllocator,
                options.device, OrtMemTypeDefault),
        output_names_(sessions_.ForProbing().GetOutputNames()),
        stream_(static_cast<cudaStream_t>(options.stream)),
        // TensorRT has not been run, and custom operators may use any stream.
        uses_graphs_(options.cuda_graphs != 0 && std::string_view(options.provider) == "cuda" &&
                     *options.libraries == nullptr),
        log_(options) {
    // The server waits on the stream itself, and meanwhile enqueues the next batch.
    if (options.stream != nullptr)
      run_options_.AddConfigEntry(kOrtRunOptionsConfigDisableSynchronizeExecutionProviders, "1");
    const Descriptions inputs = DescribeInputs();
    for (size_t i = 0; const BevTensor& input : Tensors(inputs.view().items, inputs.view().count)) {
      const Ort::TypeInfo type = sessions_.ForProbing().GetInputTypeInfo(i++);
      const std::vector<const char*> axes =
          type.GetTensorTypeAndShapeInfo().GetSymbolicDimensions();
      if (std::ranges::count(ShapeOf(input), -1) > 0)
        sessions_.NoteDynamicInput(input.name, {axes.begin(), axes.end()});
      // ONNX Runtime would hand back the input, and leave the output's buffer unwritten.
      if (std::ranges::count(output_names_, input.name) > 0) {
        throw std::runtime_error(std::string("its input ") + input.name +
                                 " is also an output; put an Identity node between them");
      }
    }
  }

  Descriptions DescribeInputs() {
    const Ort::Session& session = sessions_.ForProbing();
    Descriptions inputs;
    const std::vector<std::string> names = session.GetInputNames();
    for (size_t i = 0; i < names.size(); ++i) {
      const Ort::TypeInfo type = session.GetInputTypeInfo(i);
      if (type.GetONNXType() != ONNX_TYPE_TENSOR)
        throw std::runtime_error(names[i] + " is not a tensor");
      Describe(names[i], type.GetTensorTypeAndShapeInfo(), inputs);
    }
    return inputs;
  }

  Descriptions Probe(Tensors inputs) {
    Ort::Session& session = sessions_.ForProbing();
    Ort::IoBinding binding = Bind(session, inputs);
    for (const std::string& name : output_names_) binding.BindOutput(name.c_str(), memory_);
    session.Run(Ort::RunOptions(), binding);
    const std::vector<Ort::Value> values = binding.GetOutputValues();
    Descriptions outputs;
    for (size_t i = 0; i < values.size(); ++i) {
      Describe(output_names_[i], values[i].GetTensorTypeAndShapeInfo(), outputs);
    }
    sessions_.NoteProbed(inputs);
    return outputs;
  }

  void Run(Tensors inputs, Tensors outputs) {
    const int64_t batch = BatchKey(inputs);
    if (uses_graphs_ && !graphs_.contains(batch)) {
      graphs_[batch] = Record([&] { RunSession(inputs, outputs); }, stream_);
      uses_graphs_ = graphs_[batch] != nullptr;
      if (!uses_graphs_) log_.Info("it does some of its work on the host, so it is no CUDA graph");
    }
    if (const CudaGraph& graph = graphs_[batch]) return Replay(graph, stream_);
    RunSession(inputs, outputs);
  }

 private:
  void RunSession(Tensors inputs, Tensors outputs) {
    Ort::Session& session = sessions_.ForRunning(inputs);
    Ort::IoBinding binding = Bind(session, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      binding.BindOutput(output_names_[i].c_str(), Borrow(outputs[i]));
    }
    session.Run(run_options_, binding);
  }

  Ort::Value Borrow(const BevTensor& tensor) const {
    const ElementType& type = *std::ranges::find(kElementTypes, tensor.element, &ElementType::ours);
    size_t bytes = type.bytes;
    for (const int64_t extent : ShapeOf(tensor)) bytes *= extent;
    return Ort::Value::CreateTensor(memory_, tensor.data, bytes, tensor.shape, tensor.rank,
                                    type.theirs);
  }

  Ort::IoBinding Bind(Ort::Session& session, Tensors inputs) const {
    Ort::IoBinding binding(session);
    for (const BevTensor& input : inputs) binding.BindInput(input.name, Borrow(input));
    return binding;
  }

  Sessions<Ort::Session> sessions_;
  Ort::MemoryInfo memory_;
  Ort::RunOptions run_options_;
  std::vector<std::string> output_names_;
  cudaStream_t stream_;
  bool uses_graphs_;
  Log log_;
  std::map<int64_t, CudaGraph> graphs_;  // by BatchKey()
};

}  // namespace
}  // namespace bevserve::runtime

const BevRuntime* BevGetRuntime() {
  return bevserve::runtime::Adapter<bevserve::runtime::OnnxNetwork>::Get();
}
