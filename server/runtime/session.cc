#include "server/runtime/session.h"

#include <dlfcn.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/quote.h"
#include "kernels/status_macros.h"
#include "server/runtime/mapped_files.h"

namespace bevserve {
namespace {

// A runtime's message can be pages of traceback, with the cause on its first lines or its last.
absl::Status ToStatus(const char* error) {
  if (error == nullptr) return absl::OkStatus();
  constexpr ptrdiff_t kAtEachEnd = 2;
  std::vector<std::string> lines = absl::StrSplit(error, '\n', absl::SkipWhitespace());
  std::erase_if(lines, [](const std::string& line) { return line.starts_with("frame #"); });
  if (std::ssize(lines) > 2 * kAtEachEnd)
    lines.erase(lines.begin() + kAtEachEnd, lines.end() - kAtEachEnd);
  return absl::InternalError(absl::StrJoin(
      lines, " ",
      [](std::string* out, const std::string& line) { out->append(Printable(line, 600)); }));
}

class Arguments {
 public:
  explicit Arguments(std::span<const BoundTensor> tensors) {
    for (const auto& [spec, data] : tensors) {
      BevTensor& item = items_.emplace_back(BevTensor{
          spec.name.c_str(), spec.element, static_cast<int32_t>(spec.shape.size()), {}, data});
      std::ranges::copy(spec.shape, item.shape);
    }
  }
  BevTensors view() const { return {items_.data(), static_cast<int32_t>(items_.size())}; }

 private:
  std::vector<BevTensor> items_;
};

std::vector<TensorSpec> ToSpecs(BevTensors tensors) {
  std::vector<TensorSpec> specs;
  for (const BevTensor& tensor : std::span(tensors.items, tensors.count)) {
    specs.push_back({tensor.name, tensor.element, {tensor.shape, tensor.shape + tensor.rank}});
  }
  return specs;
}

class PluginSession final : public Session {
 public:
  PluginSession(const BevRuntime& runtime, void* network)
      : runtime_(runtime), network_(network, runtime.close) {}

  absl::StatusOr<std::vector<TensorSpec>> DescribeInputs() override {
    BevTensors inputs{};
    BEV_RETURN_IF_ERROR(ToStatus(runtime_.describe_inputs(network_.get(), &inputs)));
    return ToSpecs(inputs);
  }

  absl::StatusOr<std::vector<TensorSpec>> Probe(std::span<const BoundTensor> inputs) override {
    BevTensors outputs{};
    BEV_RETURN_IF_ERROR(
        ToStatus(runtime_.probe(network_.get(), Arguments(inputs).view(), &outputs)));
    return ToSpecs(outputs);
  }

  absl::Status Run(std::span<const BoundTensor> inputs,
                   std::span<const BoundTensor> outputs) override {
    return ToStatus(
        runtime_.run(network_.get(), Arguments(inputs).view(), Arguments(outputs).view()));
  }

 private:
  const BevRuntime& runtime_;
  std::unique_ptr<void, void (*)(void*)> network_;
};

absl::StatusOr<const BevRuntime*> LoadPlugin(const std::filesystem::path& folder,
                                             const std::filesystem::path& network) {
  const std::string extension = absl::AsciiStrToLower(network.extension().string());
  const bool onnx = extension == ".onnx";
  if (!onnx && extension != ".pt" && extension != ".ts" && network.extension() != ".pt2") {
    return Invalid("its extension must be .onnx, .pt or .ts (TorchScript), or .pt2 (AOTInductor)");
  }
  const std::filesystem::path plugin =
      folder / (onnx ? "libbevserve_onnx.so" : "libbevserve_torch.so");
  void* library = dlopen(plugin.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library == nullptr ? nullptr : dlsym(library, "BevGetRuntime");
  const std::string_view mend = onnx ? "check --plugin-dir" : "run scripts/build-torch-runtime";
  if (entry == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat("its plug-in does not load (", Printable(dlerror()), "); ", mend));
  }
  const BevRuntime* runtime = reinterpret_cast<decltype(&BevGetRuntime)>(entry)();
  if (runtime->version == kBevRuntimeVersion) return runtime;
  return absl::FailedPreconditionError(absl::StrCat("its plug-in is from another release; ", mend));
}

// For good, since its operators cannot be unregistered.
absl::Status LoadOperatorLibrary(const char* path) {
  // Other threads may be running one that is loaded already, so its pages are left alone.
  if (dlopen(path, RTLD_NOW | RTLD_NOLOAD) != nullptr) return absl::OkStatus();
  if (dlopen(path, RTLD_NOW | RTLD_LOCAL) != nullptr) return DetachFromFile(path);
  return absl::FailedPreconditionError(
      absl::StrCat(Printable(path), " does not load (", Printable(dlerror()),
                   "); was it built for this version of the runtime?"));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Session>> OpenSession(const std::filesystem::path& plugin_folder,
                                                     const BevOpenOptions& options) {
  BEV_ASSIGN_OR_RETURN(const BevRuntime* runtime, LoadPlugin(plugin_folder, options.path));
  // After the plug-in, so that they find its runtime loaded and register their operators there.
  for (const char* const* path = options.libraries; *path != nullptr; ++path)
    BEV_RETURN_IF_ERROR(Within("libraries: ", LoadOperatorLibrary(*path)));
  void* network = nullptr;
  BEV_RETURN_IF_ERROR(ToStatus(runtime->open(&options, &network)));
  return std::make_unique<PluginSession>(*runtime, network);
}

}  // namespace bevserve
