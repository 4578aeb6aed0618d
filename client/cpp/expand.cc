#include "client/cpp/expand.h"

#include <cstring>
#include <string>
#include <utility>

#include "client/cpp/tensor.h"
#include "kernels/status_macros.h"

namespace bevserve::client {
namespace {

absl::Status Mismatch() {
  return absl::InternalError("the grid's description does not match its data");
}

// Where each channel and each place in the plane is, in elements.
struct Spacing {
  int64_t channels;
  int64_t places;
  bool last;

  int64_t At(int64_t channel, int64_t place) const {
    return last ? place * channels + channel : channel * places + place;
  }
};

absl::Status Scatter(const Spacing& spacing, int64_t levels, v1::Tensor& tensor) {
  const size_t size =
      tensor.dtype() == v1::DATA_TYPE_INT8 ? 1 : (tensor.dtype() == v1::DATA_TYPE_FP16 ? 2 : 4);
  if (levels < 1 || std::cmp_not_equal(tensor.occupied().size(), (levels * spacing.places + 7) / 8))
    return Mismatch();
  const int64_t channels = spacing.channels / levels;
  const std::string cells(tensor.data());
  std::string dense(spacing.channels * spacing.places * size, '\0');
  size_t read = 0;
  for (int64_t cell = 0; cell < levels * spacing.places; ++cell) {
    if ((static_cast<uint8_t>(tensor.occupied()[cell / 8]) >> cell % 8 & 1U) == 0) continue;
    if (read + channels * size > cells.size()) return Mismatch();
    for (int64_t c = 0; c < channels; ++c, read += size) {
      std::memcpy(
          &dense[spacing.At(cell / spacing.places * channels + c, cell % spacing.places) * size],
          &cells[read], size);
    }
  }
  tensor.set_data(absl::Cord(std::move(dense)));
  tensor.set_encoding(v1::ENCODING_DENSE);
  tensor.clear_occupied();
  return absl::OkStatus();
}

absl::Status Scale(const Spacing& spacing, v1::Tensor& tensor) {
  const std::string bytes(tensor.data());
  if (tensor.scales_size() != spacing.channels ||
      std::ssize(bytes) != spacing.channels * spacing.places)
    return Mismatch();
  std::vector<float> values(bytes.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t channel = spacing.last ? i % spacing.channels : i / spacing.places;
    values[i] = static_cast<float>(static_cast<int8_t>(bytes[i])) *
                tensor.scales(static_cast<int>(channel));
  }
  tensor.set_data(std::string_view(reinterpret_cast<const char*>(values.data()),
                                   values.size() * sizeof(float)));
  tensor.set_dtype(v1::DATA_TYPE_FP32);
  tensor.clear_scales();
  return absl::OkStatus();
}

}  // namespace

absl::Status Expand(v1::FrameResult& result) {
  for (v1::Tensor& tensor : *result.mutable_outputs()) {
    const bool sparse = tensor.encoding() == v1::ENCODING_SPARSE;
    if (!sparse && tensor.dtype() != v1::DATA_TYPE_INT8) continue;
    BEV_ASSIGN_OR_RETURN(const int64_t count, CountElements(tensor.shape()));
    if (tensor.shape_size() != 3 || count == 0) return Mismatch();
    const bool last = tensor.layout() == v1::LAYOUT_CHANNELS_LAST;
    const int64_t channels = tensor.shape(last ? 2 : 0);
    const Spacing spacing{channels, count / channels, last};
    if (sparse) BEV_RETURN_IF_ERROR(Scatter(spacing, result.grid().z().cells(), tensor));
    if (tensor.dtype() == v1::DATA_TYPE_INT8) BEV_RETURN_IF_ERROR(Scale(spacing, tensor));
  }
  return absl::OkStatus();
}

}  // namespace bevserve::client
