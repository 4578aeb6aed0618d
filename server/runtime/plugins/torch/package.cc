#include "server/runtime/plugins/torch/package.h"

#include <caffe2/serialize/inline_container.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <optional>

namespace bevserve::runtime {
namespace {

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

}  // namespace

void RefuseExportedProgram(const char* path) {
  std::vector<std::string> files;
  try {
    files = caffe2::serialize::PyTorchStreamReader(path).getAllRecords();
  } catch (const c10::Error&) {
    return;  // its loader will say what is wrong
  }
  const auto has_folder = [&](const char* folder) {
    return std::ranges::any_of(files,
                               [&](const std::string& file) { return file.starts_with(folder); });
  };
  if (!has_folder("models/") || has_folder("data/aotinductor/")) return;
  throw std::runtime_error(
      "it is from torch.export.save, and only Python can run that. Compile it for the server's "
      "device with torch._inductor.aoti_compile_and_package(torch.export.load(FILE), "
      "package_path=NEW_FILE), or save the network with torch.jit.trace or torch.onnx.export");
}

Forward LoadPackage(const char* path, at::Device device, void* stream) {
  return Package(path, device, stream);
}

}  // namespace bevserve::runtime
