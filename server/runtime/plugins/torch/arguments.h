#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include <map>
#include <optional>
#include <string>

#include "server/runtime/plugins/torch/kernels.h"

namespace bevserve::runtime {

// An operator's constant arguments after the first, by their names in its schema.
class Arguments {
 public:
  explicit Arguments(const torch::jit::Node* node) {
    for (size_t i = 1; i < node->inputs().size(); ++i) {
      const std::optional<c10::IValue> value = torch::jit::toIValue(node->input(i));
      are_constant_ &= value.has_value();
      if (value) values_.emplace(node->schema().arguments()[i].name(), *value);
    }
  }

  bool are_constant() const { return are_constant_; }

  // None if it is absent, or is not constant.
  c10::IValue operator[](const std::string& name) const {
    return values_.contains(name) ? values_.at(name) : c10::IValue();
  }

  bool Is(const std::string& name, const at::Scalar& number) const {
    const c10::IValue value = (*this)[name];
    return value.isScalar() && value.toScalar().toDouble() == number.toDouble();
  }

  // A list that has a number for each of two axes, or one for both.
  std::optional<Pair> Sizes(const std::string& name) const {
    const c10::IValue value = (*this)[name];
    if (!value.isIntList() || value.toIntList().empty()) return std::nullopt;
    const std::vector<int64_t> list = value.toIntVector();
    return Pair{list.front(), list.back()};
  }

 private:
  std::map<std::string, c10::IValue> values_;
  bool are_constant_ = true;
};

}  // namespace bevserve::runtime
