// The C++ types of the schemas in library.cc.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <tuple>

namespace bevserve::training {

using Integers = at::IntArrayRef;
using Numbers = at::ArrayRef<double>;
using TensorPair = std::tuple<at::Tensor, at::Tensor>;

using PoolSignature = at::Tensor(const at::Tensor&, const at::Tensor&, const at::Tensor&,
                                 const at::Tensor&, Numbers, Numbers, Integers, bool, bool, bool,
                                 std::optional<double>, bool, bool);
using PoolBackwardSignature = TensorPair(const at::Tensor&, const at::Tensor&, const at::Tensor&,
                                         const at::Tensor&, const at::Tensor&, Numbers, Numbers,
                                         Integers, bool, bool, bool, std::optional<double>);

}  // namespace bevserve::training
