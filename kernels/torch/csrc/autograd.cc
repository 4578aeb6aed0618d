// The operators' gradients. They are in C++ because a small batch's step is bound by the host.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "kernels/torch/csrc/operators.h"

namespace bevserve::training {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// Calls go through the dispatcher, so that torch.compile sees them.
template <typename Signature>
auto FindOperator(const char* name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<Signature>();
}

// The names of the two functions are PyTorch's.
struct PoolFunction : torch::autograd::Function<PoolFunction> {
  static constexpr size_t kArguments =
      c10::guts::function_traits<PoolSignature>::number_of_parameters;

  // NOLINTNEXTLINE(readability-identifier-naming)
  static Tensor forward(AutogradContext* context, const Tensor& depth, const Tensor& features,
                        const Tensor& rays, const Tensor& depths, Numbers lows, Numbers steps,
                        Integers cells, bool rows_are_x, bool floor, bool bilinear,
                        std::optional<double> threshold, bool fp32_grid, bool channels_last) {
    static const auto pool = FindOperator<PoolSignature>("bevserve::pool");
    // Transposed here, once for both passes.
    const Tensor transposed = features.movedim(2, -1).contiguous().movedim(-1, 2);
    context->save_for_backward({depth, transposed, rays, depths});
    context->saved_data = {{"lows", lows},          {"steps", steps},
                           {"cells", cells},        {"rows_are_x", rows_are_x},
                           {"floor", floor},        {"bilinear", bilinear},
                           {"threshold", threshold}};
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return pool.call(depth, transposed, rays, depths, lows, steps, cells, rows_are_x, floor,
                     bilinear, threshold, fp32_grid, channels_last);
  }

  // NOLINTNEXTLINE(readability-identifier-naming)
  static variable_list backward(AutogradContext* context, const variable_list& upstream) {
    static const auto pool_backward =
        FindOperator<PoolBackwardSignature>("bevserve::pool_backward");
    TORCH_CHECK_NOT_IMPLEMENTED(
        !at::GradMode::is_enabled(),
        "bevserve::pool has no second derivative, so create_graph must be False");
    const variable_list saved = context->get_saved_variables();
    const auto& grid = context->saved_data;
    const auto [for_depth, for_features] = pool_backward.call(
        upstream[0], saved[0], saved[1], saved[2], saved[3], grid.at("lows").toDoubleVector(),
        grid.at("steps").toDoubleVector(), grid.at("cells").toIntVector(),
        grid.at("rows_are_x").toBool(), grid.at("floor").toBool(), grid.at("bilinear").toBool(),
        grid.at("threshold").toOptional<double>());
    variable_list gradients{for_depth, for_features.movedim(-1, 2)};
    gradients.resize(kArguments);
    return gradients;
  }
};

TORCH_LIBRARY_IMPL(bevserve, Autograd, library) {
  library.impl("trace_rays", torch::CppFunction::makeFallthrough());  // rays have no gradient
  library.impl("pool", [](const Tensor& depth, const Tensor& features, const Tensor& rays,
                          const Tensor& depths, Numbers lows, Numbers steps, Integers cells,
                          bool rows_are_x, bool floor, bool bilinear,
                          std::optional<double> threshold, bool fp32_grid, bool channels_last) {
    return PoolFunction::apply(depth, features, rays, depths, lows, steps, cells, rows_are_x, floor,
                               bilinear, threshold, fp32_grid, channels_last);
  });
  library.impl("pool_backward", torch::autograd::autogradNotImplementedFallback());
}

}  // namespace
}  // namespace bevserve::training
