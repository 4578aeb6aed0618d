// Checks on the fields of a dense tensor. An error names the field.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/views.h"
#include "server/core/request.h"

namespace bevserve {

absl::StatusOr<DType> ReadDType(RequestedType dtype);
absl::StatusOr<Layout> ReadLayout(RequestedLayout layout, Layout unspecified);
absl::Status CheckDense(Encoding encoding);

// Returns the dtype. `axes` spells the shape in letters.
absl::StatusOr<DType> CheckArray(const InputTensor& tensor, const std::vector<int64_t>& shape,
                                 std::string_view axes);

std::string ShapeText(const InputTensor& tensor);

}  // namespace bevserve
