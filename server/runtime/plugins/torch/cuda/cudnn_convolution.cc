#include "server/runtime/plugins/torch/cuda/cudnn_convolution.h"

#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <ATen/cuda/Sleep.h>
#include <ATen/cudnn/Handle.h>
#include <ATen/ops/empty.h>
#include <c10/core/Event.h>
#include <c10/cuda/CUDAStream.h>
#include <cudnn_frontend.h>

#include <algorithm>
#include <array>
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

constexpr std::array<std::pair<TensorId, at::Tensor CudnnTensors::*>, 5> kTensors{
    {{kInput, &CudnnTensors::input},
     {kWeight, &CudnnTensors::weight},
     {kBias, &CudnnTensors::bias},
     {kResidual, &CudnnTensors::residual},
     {kOutput, &CudnnTensors::output}}};

void Describe(frontend::graph::Tensor_attributes& attributes, TensorId id, const at::Tensor& like) {
  using enum frontend::DataType_t;
  const auto [batch, channels, height, width] = ShapeOfMaps(like.sizes());
  attributes.set_uid(id)
      .set_data_type(like.scalar_type() == at::kHalf ? HALF : FLOAT)
      .set_dim({batch, channels, height, width})
      .set_stride({height * width * channels, 1, width * channels, channels});
}

// Null if cuDNN has no engine for it.
std::shared_ptr<CudnnGraph> MakeGraph(const CudnnProblem& problem, const CudnnTensors& like) {
  using frontend::DataType_t;
  using enum frontend::PointwiseMode_t;
  auto graph = std::make_shared<CudnnGraph>();
  graph->set_intermediate_data_type(DataType_t::FLOAT).set_compute_data_type(DataType_t::FLOAT);
  const auto input = [&](TensorId id, const at::Tensor& tensor) {
    frontend::graph::Tensor_attributes attributes;
    Describe(attributes, id, tensor);
    return graph->tensor(attributes);
  };
  const auto list = [](Pair pair) { return std::vector(pair.begin(), pair.end()); };
  GraphTensor y = graph->conv_fprop(input(kInput, like.input), input(kWeight, like.weight),
                                    frontend::graph::Conv_fprop_attributes()
                                        .set_compute_data_type(DataType_t::FLOAT)
                                        .set_padding(list(problem.sliding.padding))
                                        .set_stride(list(problem.sliding.stride))
                                        .set_dilation(list(problem.sliding.dilation)));
  y->set_data_type(DataType_t::FLOAT);
  using Pointwise = frontend::graph::Pointwise_attributes;
  const auto then = [&](frontend::PointwiseMode_t mode, TensorId id, const at::Tensor& operand) {
    if (operand.defined()) y = graph->pointwise(y, input(id, operand), Pointwise().set_mode(mode));
  };
  // The ready kernels take these in this order.
  then(ADD, kResidual, like.residual);
  then(ADD, kBias, like.bias);
  if (problem.has_relu) y = graph->pointwise(y, Pointwise().set_mode(RELU_FWD));
  Describe(y->set_output(true), kOutput, like.output);

  if (graph->validate().is_bad() ||
      graph->build_operation_graph(at::native::getCudnnHandle()).is_bad() ||
      graph->create_execution_plans({frontend::HeurMode_t::A}).is_bad())
    return nullptr;
  using Note = frontend::NumericalNote_t;
  graph->deselect_numeric_notes(
      {Note::NONDETERMINISTIC, Note::DOWN_CONVERT_INPUTS, Note::REDUCED_PRECISION_REDUCTION});
  // Compiling takes 0.6 s for each engine and shape.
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
    std::unordered_map<int64_t, void*> pointers;
    for (const auto& [id, member] : kTensors) {
      if ((tensors.*member).defined()) pointers[id] = (tensors.*member).data_ptr();
    }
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
  const auto random = [&](const Shape& shape, bool is_wanted = true) {
    if (!is_wanted) return at::Tensor();
    return at::empty(shape, at::dtype(problem.dtype).device(at::kCUDA),
                     at::MemoryFormat::ChannelsLast)
        .uniform_(-1, 1, generator);
  };
  return {.input = random(problem.input),
          .weight = random(problem.weight),
          .bias = random({1, problem.output[1], 1, 1}, problem.has_bias),
          .residual = random(problem.output, problem.has_residual),
          .output = random(problem.output)};
}

// The first of cuDNN's list that can run the problem.
std::vector<Engine> BuildEngines(const std::shared_ptr<CudnnGraph>& graph) {
  std::vector<Engine> engines;
  const int64_t listed = graph->get_execution_plan_count();
  for (int64_t i = 0; i < listed && std::ssize(engines) < EngineSearch::kMostEngines; ++i) {
    if (graph->build_plan_at_index(i).is_good()) engines.emplace_back(graph, i);
  }
  return engines;
}

// Engines that give the same bytes.
struct Family {
  at::Tensor output;
  std::vector<Engine> engines;
};

}  // namespace

std::unique_ptr<CudnnConvolution> PlanConvolution(const CudnnProblem& problem) {
  const CudnnTensors tensors = RandomTensors(problem);
  const std::shared_ptr<CudnnGraph> graph = MakeGraph(problem, tensors);
  if (!graph) return nullptr;
  std::vector<Family> families;
  for (const Engine& engine : BuildEngines(graph)) {
    if (tensors.output.numel() < EngineSearch::kLeastValues)
      return std::make_unique<Engine>(engine);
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
