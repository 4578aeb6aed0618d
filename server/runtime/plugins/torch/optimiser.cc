#include "server/runtime/plugins/torch/optimiser.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>
#include <torch/csrc/jit/passes/remove_mutation.h>

#include <algorithm>
#include <iomanip>
#include <limits>
#include <stdexcept>

#include "server/runtime/plugins/torch/fuse.h"
#include "server/runtime/plugins/torch/script.h"
#include "server/runtime/plugins/torch/specialise.h"

namespace bevserve::runtime {
namespace {

// How far an optimised network's output may be from the saved one's, as a relative L2 error.
struct Rounding {
  // A GPU rounds to 11 bits, in fp16 and in TF32 alike.
  static bool IsCoarse(const at::Tensor& input) {
    return !input.is_cpu() || input.scalar_type() != at::kFloat;
  }
  static double Step(const at::Tensor& input) { return IsCoarse(input) ? 0x1p-10 : 0x1p-23; }
  static double Usual(const at::Tensor& input) { return IsCoarse(input) ? 2e-2 : 2e-3; }
  // Some networks amplify rounding. They may differ by this many times as much as their own
  // outputs do, when their inputs move by a step...
  static constexpr double kTimesResponse = 2;
  // ...but a wrong layer could hide in more than this.
  static constexpr double kMost = 0.5;
};

// The relative L2 error, or for labels and indices the share that differ.
double Difference(const at::Tensor& expected, const at::Tensor& found) {
  constexpr double kUnlike = std::numeric_limits<double>::infinity();
  if (found.sizes() != expected.sizes() || found.scalar_type() != expected.scalar_type())
    return kUnlike;
  if (!expected.is_floating_point())
    return (found != expected).to(at::kFloat).mean().item<double>();
  if (!found.isfinite().equal(expected.isfinite())) return kUnlike;
  const at::Tensor wanted = expected.nan_to_num(0, 0, 0).to(at::kFloat);
  const auto error = (found.nan_to_num(0, 0, 0) - wanted).norm().item<double>();
  return error == 0 ? 0 : error / wanted.norm().item<double>();
}

std::string Percent(double share) { return c10::str(std::setprecision(3), 100 * share, "%"); }

std::string MessageOf(const std::exception& error) {
  const auto* const pytorchs = dynamic_cast<const c10::Error*>(&error);
  return pytorchs != nullptr ? pytorchs->what_without_backtrace() : error.what();
}

torch::jit::Stack WithModule(const torch::jit::Module& module, at::TensorList inputs) {
  torch::jit::Stack arguments{module._ivalue()};
  for (const at::Tensor& input : inputs) arguments.emplace_back(input);
  return arguments;
}

// A network may write to its inputs.
std::vector<at::Tensor> Cloned(std::vector<at::Tensor> tensors) {
  for (at::Tensor& tensor : tensors) tensor = tensor.clone();
  return tensors;
}

std::vector<at::Tensor> MovedByAStep(std::vector<at::Tensor> inputs) {
  for (at::Tensor& input : inputs) {
    const at::Tensor noise =
        at::empty(input.sizes()).uniform_(-1, 1, at::detail::createCPUGenerator());
    input =
        (input + input * noise.to(input.device()) * Rounding::Step(input)).to(input.scalar_type());
  }
  return inputs;
}

}  // namespace

Optimiser::Optimiser(torch::jit::Module module, Kernels& kernels, const BevOpenOptions& options)
    : module_(std::move(module)),
      graph_(module_.get_method("forward").graph()->copy()),
      kernels_(kernels),
      convolutions_(kernels),
      int8_{{options.int8_scales, options.int8_scales + options.int8_scale_count}},
      log_(options) {
  if (*options.record_ranges != '\0')
    int8_.ranges = std::make_shared<std::ofstream>(options.record_ranges, std::ios::app);
  torch::jit::RemoveTensorMutation(graph_);
}

Forward Optimiser::For(const std::vector<at::Tensor>& inputs) {
  Forward as_saved = AsSaved(module_);
  const NamedTensors expected = as_saved(Cloned(inputs));
  const bool is_for_int8 = !int8_.scales.empty() || int8_.ranges;
  try {
    Rewritten result = Rewrite(inputs, {});
    const double error = Check(result.forward, inputs, expected);
    // Its scales are for real frames, so test values say nothing of its error.
    if (is_for_int8) result = Rewrite(inputs, int8_);
    if (!std::exchange(has_reported_, true))
      log_.Info(c10::str(result.report, ". In floating point its outputs differ by ",
                         Percent(error), " at most"));
    return result.forward;
  } catch (const std::exception& error) {
    if (is_for_int8) throw std::runtime_error("it cannot be made int8: " + MessageOf(error));
    log_.Warn(c10::str(
        "batches of the shape ", inputs[0].sizes(),
        " will run as the network was saved, since it could not be optimised: ", MessageOf(error)));
    return as_saved;
  }
}

Optimiser::Rewritten Optimiser::Rewrite(const std::vector<at::Tensor>& inputs,
                                        const Int8Options& int8) {
  const auto program = std::make_shared<Program>(graph_->copy());
  Specialise(program->graph(), WithModule(module_, Cloned(inputs)));
  std::string report = Fuse(*program, kernels_, convolutions_, int8);
  return {[program, module = module_](const std::vector<at::Tensor>& given) {
            return Flatten(program->Run(WithModule(module, given)));
          },
          std::move(report)};
}

double Optimiser::Check(const Forward& forward, const std::vector<at::Tensor>& inputs,
                        const NamedTensors& expected) const {
  const NamedTensors found = forward(Cloned(inputs));
  NamedTensors moved;
  const auto is_rounding = [&](size_t i, double difference) {
    if (difference <= Rounding::Usual(inputs[0])) return true;
    if (moved.empty()) moved = AsSaved(module_)(MovedByAStep(inputs));
    const double response = Difference(expected[i].second, moved.at(i).second);
    return difference <= std::min(Rounding::kTimesResponse * response, Rounding::kMost);
  };
  double worst = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double difference = Difference(expected[i].second, found.at(i).second);
    if (!is_rounding(i, difference))
      throw std::runtime_error(c10::str("output ", i, " then differs by ", Percent(difference)));
    worst = std::max(worst, difference);
  }
  return worst;
}

}  // namespace bevserve::runtime
