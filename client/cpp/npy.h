// NumPy's .npy format, for arrays of floating-point numbers.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "bevserve/v1/tensor.pb.h"

namespace bevserve::client {

struct Array {
  std::vector<int64_t> shape;
  std::vector<float> values;  // in row-major order
  bool stored_as_fp16 = false;
};

// Takes float16, float32 and float64, in either byte order and either element order.
absl::StatusOr<Array> ParseNpy(std::string_view file);

// The file for a dense tensor, in its own dtype.
absl::StatusOr<std::string> FormatNpy(const v1::Tensor& tensor);

// FOLDER/NAME.npy. Names come from servers, so one that would leave the folder is refused.
absl::StatusOr<std::filesystem::path> NpyPath(const std::filesystem::path& folder,
                                              std::string_view name);

}  // namespace bevserve::client
