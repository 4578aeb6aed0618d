#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kernels/views.h"
#include "server/runtime/plugins/runtime_api.h"

namespace bevserve {

// What a dense tensor is, without its data.
struct TensorSpec {
  std::string name;
  BevElement element = kBevFloat32;
  std::vector<int64_t> shape;

  int64_t bytes() const;
  // The same with another extent on its first axis.
  TensorSpec WithRows(int64_t rows) const;
  // Empty unless it is fp32 or fp16.
  std::optional<DType> dtype() const;
  // "fp16 [6, 3, 256, 704]", with ? for a free extent.
  std::string ToString() const;
};

constexpr BevElement ElementOf(DType dtype) {
  return dtype == DType::kFloat32 ? kBevFloat32 : kBevFloat16;
}

// [rows,planes,height,width] or [rows,height,width,planes].
std::vector<int64_t> ImageShape(int64_t rows, int64_t planes, int64_t height, int64_t width,
                                Layout layout);

}  // namespace bevserve
