#include "server/core/dense.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "absl/strings/str_join.h"
#include "kernels/status_macros.h"

namespace bevserve {

absl::StatusOr<DType> ReadDType(RequestedType dtype) {
  if (dtype == RequestedType::kFloat32) return DType::kFloat32;
  if (dtype == RequestedType::kFloat16) return DType::kFloat16;
  return Invalid("dtype: got ", dtype, "; give FP32 or FP16");
}

absl::StatusOr<Layout> ReadLayout(RequestedLayout layout, Layout unspecified) {
  if (layout == RequestedLayout::kUnspecified) return unspecified;
  if (layout == RequestedLayout::kChannelsFirst) return Layout::kChannelsFirst;
  if (layout == RequestedLayout::kChannelsLast) return Layout::kChannelsLast;
  return Invalid("layout: got ", layout, "; give CHANNELS_FIRST or CHANNELS_LAST");
}

absl::Status CheckDense(Encoding encoding) {
  if (encoding == Encoding::kUnspecified || encoding == Encoding::kDense) return absl::OkStatus();
  return Invalid("encoding: got ", encoding, "; give DENSE");
}

std::string ShapeText(const InputTensor& tensor) {
  constexpr int kMostShown = 8;
  if (std::ssize(tensor.shape) > kMostShown) return absl::StrCat(std::ssize(tensor.shape), " axes");
  return absl::StrCat("[", absl::StrJoin(tensor.shape, ", "), "]");
}

absl::StatusOr<DType> CheckArray(const InputTensor& tensor, const std::vector<int64_t>& shape,
                                 std::string_view axes) {
  if (!tensor.camera.empty()) return Invalid("camera: leave it empty; one array holds them all");
  if (tensor.row_stride != 0) return Invalid("row_stride: only raw images may have one");
  BEV_RETURN_IF_ERROR(CheckDense(tensor.encoding));
  BEV_ASSIGN_OR_RETURN(const DType dtype, ReadDType(tensor.dtype));
  if (!std::ranges::equal(tensor.shape, shape)) {
    return Invalid("shape: got ", ShapeText(tensor), ", but this model and rig call for ", axes,
                   " = [", absl::StrJoin(shape, ", "), "]");
  }
  const int64_t bytes = std::reduce(shape.begin(), shape.end(), SizeOf(dtype), std::multiplies());
  if (tensor.bytes() != bytes) {
    return Invalid("data: got ", tensor.bytes(), " bytes, but its shape and dtype make ", bytes);
  }
  return dtype;
}

}  // namespace bevserve
