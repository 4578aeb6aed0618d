#include "server/network/torch/cuda/cudnn_convolution.h"

#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <ATen/cuda/Sleep.h>
#include <ATen/cudnn/Handle.h>
#include <ATen/ops/empty.h>
#include <c10/core/Event.h>
#include <c10/cuda/CUDAStream.h>
#include <cudnn_frontend.h>

#include <algorithm>
#include <limits>
#include <vector>

namespace bevserve::runtime {
namespace {

namespace frontend = cudnn_frontend;
using CudnnGraph = frontend::graph::Graph;
using GraphTensor = std::shared_ptr<frontend::graph::Tensor_attributes>;

struct EngineSearch {
  // cuDNN lists the engines that it expects to be fastest first.
  static constexpr int kMostEngines = 16;
  // Engines that sum in different orders round a few values in ten thousand differently. Among
  // fewer values than this they could agree by chance, so the first is taken untimed.
  static constexpr int64_t kLeastValues = 100'000;
  static constexpr int kTimedRuns = 5;
  // The GPU waits this long first, so that the launches are queued and the host is not timed.
  static constexpr int64_t kHeadStartCycles = 300'000;
};

enum TensorId : uint8_t { kInput = 1, kWeight, kBias, kResidual, kOutput };

void Describe(frontend::graph::Tensor_attributes& tensor, TensorId id, const Shape& shape) {
  const auto [batch, channels, height, width] = shape;
  tensor.set_uid(id)
      .set_dim({batch, channels, height, width})
      .set_stride({height * width * channels, 1, width * channels, channels});
}

// Null if cuDNN has no engine for it.
std::shared_ptr<CudnnGraph> MakeGraph(const CudnnProblem& problem) {
  using frontend::DataType_t;
  using frontend::PointwiseMode_t;
  auto graph = std::make_shared<CudnnGraph>();
  graph->set_io_data_type(problem.dtype == at::kHalf ? DataType_t::HALF : DataType_t::FLOAT)
      .set_intermediate_data_type(DataType_t::FLOAT)
      .set_compute_data_type(DataType_t::FLOAT);
  const auto input = [&](TensorId id, const Shape& shape) {
    frontend::graph::Tensor_attributes tensor;
    Describe(tensor, id, shape);
    return graph->tensor(tensor);
  };
  const auto mode = [](PointwiseMode_t which) {
    return frontend::graph::Pointwise_attributes().set_mode(which);
  };
  const auto list = [](Pair pair) { return std::vector(pair.begin(), pair.end()); };

  GraphTensor y = graph->conv_fprop(input(kInput, problem.input), input(kWeight, problem.weight),
                                    frontend::graph::Conv_fprop_attributes()
                                        .set_padding(list(problem.sliding.padding))
                                        .set_stride(list(problem.sliding.stride))
                                        .set_dilation(list(problem.sliding.dilation)));
  // The ready kernels take these in this order.
  if (problem.has_residual)
    y = graph->pointwise(y, input(kResidual, problem.output), mode(PointwiseMode_t::ADD));
  if (problem.has_bias)
    y = graph->pointwise(y, input(kBias, {1, problem.output[1], 1, 1}), mode(PointwiseMode_t::ADD));
  if (problem.has_relu) y = graph->pointwise(y, mode(PointwiseMode_t::RELU_FWD));
  Describe(y->set_output(true), kOutput, problem.output);

  if (graph->validate().is_bad() ||
      graph->build_operation_graph(at::native::getCudnnHandle()).is_bad() ||
      graph->create_execution_plans({frontend::HeurMode_t::A}).is_bad())
    return nullptr;
  using enum frontend::NumericalNote_t;
  graph->deselect_numeric_notes(
      {NONDETERMINISTIC, DOWN_CONVERT_INPUTS, REDUCED_PRECISION_REDUCTION});
  // Compiling would slow the start, and in fp16 those engines are no faster.
  graph->deselect_behavior_notes({frontend::BehaviorNote_t::RUNTIME_COMPILATION});
  return graph;
}

class Engine final : public CudnnConvolution {
 public:
  // The graph's plan at `index` must have been built.
  Engine(std::shared_ptr<CudnnGraph> graph, int64_t index)
      : graph_(std::move(graph)),
        index_(index),
        workspace_bytes_(graph_->get_workspace_size_plan_at_index(index)) {}

  void Run(const CudnnTensors& tensors) const override {
    std::unordered_map<int64_t, void*> pointers{{kInput, tensors.input.data_ptr()},
                                                {kWeight, tensors.weight.data_ptr()},
                                                {kOutput, tensors.output.data_ptr()}};
    if (tensors.bias.defined()) pointers[kBias] = tensors.bias.data_ptr();
    if (tensors.residual.defined()) pointers[kResidual] = tensors.residual.data_ptr();
    const at::Tensor workspace =
        at::empty(workspace_bytes_, tensors.input.options().dtype(at::kByte));
    frontend::error_t result = graph_->execute_plan_at_index(at::native::getCudnnHandle(), pointers,
                                                             workspace.data_ptr(), index_);
    TORCH_CHECK(result.is_good(), "cuDNN: ", result.get_message());
  }

  double Time(const CudnnTensors& tensors) const {
    c10::Event start(at::kCUDA, c10::EventFlag::BACKEND_DEFAULT);
    c10::Event end(at::kCUDA, c10::EventFlag::BACKEND_DEFAULT);
    at::cuda::sleep(EngineSearch::kHeadStartCycles);
    start.record(c10::cuda::getCurrentCUDAStream());
    for (int run = 0; run < EngineSearch::kTimedRuns; ++run) Run(tensors);
    end.record(c10::cuda::getCurrentCUDAStream());
    end.synchronize();
    return start.elapsedTime(end);
  }

 private:
  std::shared_ptr<CudnnGraph> graph_;
  int64_t index_;
  int64_t workspace_bytes_;
};

CudnnTensors RandomTensors(const CudnnProblem& problem) {
  const at::Generator generator = at::cuda::detail::createCUDAGenerator();
  const auto random = [&](const Shape& shape) {
    const at::TensorOptions options = at::dtype(problem.dtype).device(at::kCUDA);
    return at::empty(shape, options, at::MemoryFormat::ChannelsLast).uniform_(-1, 1, generator);
  };
  return {random(problem.input), random(problem.weight),
          problem.has_bias ? random({1, problem.output[1], 1, 1}) : at::Tensor(),
          problem.has_residual ? random(problem.output) : at::Tensor(), random(problem.output)};
}

// Engines that give the same bytes.
struct Family {
  at::Tensor output;
  std::vector<Engine> engines;
};

}  // namespace

std::unique_ptr<CudnnConvolution> PlanConvolution(const CudnnProblem& problem) {
  const std::shared_ptr<CudnnGraph> graph = MakeGraph(problem);
  if (!graph) return nullptr;
  const CudnnTensors tensors = RandomTensors(problem);
  std::vector<Family> families;
  for (int64_t index = 0, tried = 0;
       index < graph->get_execution_plan_count() && tried < EngineSearch::kMostEngines; ++index) {
    if (graph->build_plan_at_index(index).is_bad()) continue;
    const Engine engine(graph, index);
    if (tensors.output.numel() < EngineSearch::kLeastValues)
      return std::make_unique<Engine>(engine);
    ++tried;
    engine.Run(tensors);
    auto family = std::ranges::find_if(
        families, [&](const Family& known) { return known.output.equal(tensors.output); });
    if (family == families.end()) family = families.insert(family, {tensors.output.clone(), {}});
    family->engines.push_back(engine);
  }
  if (families.empty()) return nullptr;
  const auto size = [](const Family& family) { return family.engines.size(); };
  const std::vector<Engine>& engines = std::ranges::max_element(families, {}, size)->engines;
  std::vector<double> times(engines.size());
  std::ranges::transform(engines, times.begin(),
                         [&](const Engine& engine) { return engine.Time(tensors); });
  return std::make_unique<Engine>(engines[std::ranges::min_element(times) - times.begin()]);
}

}  // namespace bevserve::runtime
