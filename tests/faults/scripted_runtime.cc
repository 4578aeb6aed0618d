// A runtime that tests load in ONNX Runtime's place, to bring faults into the real server. Its
// network returns one zero, and obeys files beside its own: it waits while NAME.hold exists, having
// made NAME.held; it takes half a second if NAME.slow exists; it fails if NAME.fail does; and it
// kills the GPU's context if NAME.trap does.
#include <array>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <thread>

#include "server/runtime/plugins/runtime_adapter.h"
#include "tests/faults/trap.h"

namespace bevserve::runtime {
namespace {

class ScriptedNetwork {
 public:
  explicit ScriptedNetwork(const BevOpenOptions& options) : path_(options.path) {}

  static Descriptions DescribeInputs() { return {}; }

  static Descriptions Probe(Tensors /*inputs*/) {
    Descriptions outputs;
    outputs.Add("zero", kBevFloat32, std::array<int64_t, 1>{1});
    return outputs;
  }

  void Run(Tensors /*inputs*/, Tensors outputs) const {
    if (Told(".hold")) std::ofstream(path_ + ".held").close();
    while (Told(".hold")) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    if (Told(".slow")) std::this_thread::sleep_for(std::chrono::milliseconds(500));
    if (Told(".fail")) throw std::runtime_error("told to fail");
    if (Told(".trap")) Trap();
    *static_cast<float*>(outputs[0].data) = 0;
  }

 private:
  bool Told(const char* order) const { return std::filesystem::exists(path_ + order); }

  std::string path_;
};

}  // namespace
}  // namespace bevserve::runtime

const BevRuntime* BevGetRuntime() {
  return bevserve::runtime::Adapter<bevserve::runtime::ScriptedNetwork>::Get();
}
