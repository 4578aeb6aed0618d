#include "server/rpc/input_reader.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_join.h"
#include "kernels/limits.h"
#include "kernels/quote.h"
#include "kernels/status_macros.h"
#include "server/codec/decode.h"
#include "server/pipeline/staging.h"
#include "server/rpc/rig_reader.h"

namespace bevserve {
namespace {

std::string InputLabel(int index, const v1::Tensor& tensor) {
  return absl::StrCat("inputs[", index, "] (", Printable(tensor.name()),
                      tensor.camera().empty() ? "" : " of ", Printable(tensor.camera()), ").");
}

std::string ShapeText(const v1::Tensor& tensor) {
  constexpr int kMostShown = 8;
  if (tensor.shape_size() > kMostShown) return absl::StrCat(tensor.shape_size(), " axes");
  return absl::StrCat("[", absl::StrJoin(tensor.shape(), ", "), "]");
}

// Returns the dtype. `axes` spells the shape in letters.
absl::StatusOr<DType> CheckArray(const v1::Tensor& tensor, std::array<int64_t, 4> shape,
                                 std::string_view axes) {
  if (!tensor.camera().empty()) return Invalid("camera: leave it empty; one array holds them all");
  if (tensor.row_stride() != 0) return Invalid("row_stride: only raw images may have one");
  BEV_RETURN_IF_ERROR(CheckDense(tensor.encoding()));
  BEV_ASSIGN_OR_RETURN(const DType dtype, ReadDType(tensor.dtype()));
  if (!std::ranges::equal(tensor.shape(), shape)) {
    return Invalid("shape: got ", ShapeText(tensor), ", but this model and rig call for ", axes,
                   " = [", absl::StrJoin(shape, ", "), "]");
  }
  const int64_t bytes = shape[0] * shape[1] * shape[2] * shape[3] * SizeOf(dtype);
  if (std::cmp_not_equal(tensor.data().size(), bytes)) {
    return Invalid("data: got ", tensor.data().size(), " bytes, but its shape and dtype make ",
                   bytes);
  }
  return dtype;
}

absl::Status ReadDepth(const v1::Tensor& tensor, FrustumShape frustum, TensorInputs& out) {
  if (tensor.layout() != v1::LAYOUT_UNSPECIFIED && tensor.layout() != v1::LAYOUT_CHANNELS_FIRST) {
    return Invalid("layout: depth is always [N,D,H,W]");
  }
  BEV_ASSIGN_OR_RETURN(
      out.format.depth_dtype,
      CheckArray(tensor, {frustum.cameras, frustum.depths, frustum.height, frustum.width},
                 "[N,D,H,W]"));
  out.format.depth_is_logits = tensor.name() == kLogitsInput;
  out.depth = tensor.data();
  return absl::OkStatus();
}

absl::Status ReadFeatures(const v1::Tensor& tensor, FrustumShape frustum, TensorInputs& out) {
  TensorFormat& format = out.format;
  BEV_ASSIGN_OR_RETURN(format.feature_layout, ReadLayout(tensor.layout(), Layout::kChannelsLast));
  const bool last = format.feature_layout == Layout::kChannelsLast;
  const std::string_view axes = last ? "[N,H,W,C]" : "[N,C,H,W]";
  const int64_t channels = tensor.shape_size() == 4 ? tensor.shape(last ? 3 : 1) : 0;
  if (channels < 1 || channels > kMaxChannels) {
    return Invalid("shape: got ", ShapeText(tensor), "; give ", axes, " with 1 to ", kMaxChannels,
                   " channels");
  }
  const auto [n, d, h, w] = frustum;
  using Shape = std::array<int64_t, 4>;
  BEV_ASSIGN_OR_RETURN(
      format.feature_dtype,
      CheckArray(tensor, last ? Shape{n, h, w, channels} : Shape{n, channels, h, w}, axes));
  format.channels = static_cast<int>(channels);
  out.features = tensor.data();
  return absl::OkStatus();
}

absl::StatusOr<TensorInputs> ReadTensors(const v1::Frame& message, FrustumShape frustum) {
  TensorInputs out;
  for (int i = 0; i < message.inputs_size(); ++i) {
    const v1::Tensor& tensor = message.inputs(i);
    const bool is_features = tensor.name() == kFeaturesInput;
    absl::Status status;
    if (!(is_features ? out.features : out.depth).empty()) {
      status = Invalid("name: the frame has its ", is_features ? "features" : "depth", " already");
    } else {
      status = is_features ? ReadFeatures(tensor, frustum, out) : ReadDepth(tensor, frustum, out);
    }
    if (!status.ok()) return Within(InputLabel(i, tensor), status);
  }
  if (out.depth.empty()) return Invalid("inputs: depth (or depth_logits) is missing");
  if (out.features.empty()) return Invalid("inputs: features is missing");
  return out;
}

absl::StatusOr<std::pair<ImageEncoding, PixelFormat>> ReadImageEncoding(v1::Encoding encoding) {
  switch (encoding) {
    case v1::ENCODING_JPEG:
      return std::pair(ImageEncoding::kJpeg, PixelFormat::kRgb);
    case v1::ENCODING_PNG:
      return std::pair(ImageEncoding::kPng, PixelFormat::kRgb);
    case v1::ENCODING_RGB8:
      return std::pair(ImageEncoding::kRaw, PixelFormat::kRgb);
    case v1::ENCODING_BGR8:
      return std::pair(ImageEncoding::kRaw, PixelFormat::kBgr);
    case v1::ENCODING_GREY8:
      return std::pair(ImageEncoding::kRaw, PixelFormat::kGrey);
    default:
      return Invalid("encoding: got ", encoding, "; give JPEG, PNG, RGB8, BGR8 or GREY8");
  }
}

absl::Status CheckImageShape(const v1::Tensor& tensor, ImageSize size, int channels) {
  if (tensor.layout() != v1::LAYOUT_UNSPECIFIED && tensor.layout() != v1::LAYOUT_CHANNELS_LAST) {
    return Invalid("layout: an image's pixels are always interleaved");
  }
  const int axes = tensor.shape_size();
  if (axes == 0) return absl::OkStatus();
  if (axes != 2 && (axes != 3 || (channels != 0 && tensor.shape(2) != channels))) {
    return Invalid("shape: got ", ShapeText(tensor),
                   "; give [height, width], then optionally the encoding's channels");
  }
  if (tensor.shape(0) == size.height && tensor.shape(1) == size.width) return absl::OkStatus();
  return Within("shape: ", WrongImageSize(tensor.shape(1), tensor.shape(0), size));
}

// Returns the row stride. The last row needs no padding.
absl::StatusOr<int64_t> CheckRawBytes(const v1::Tensor& tensor, const ImageView& packed) {
  const int64_t row = packed.row_stride;
  const int64_t stride = tensor.row_stride() == 0 ? row : tensor.row_stride();
  if (stride < row || stride > kMaxFrameBytes) {
    return Invalid("row_stride: ", stride, " does not suit rows of ", row, " bytes");
  }
  const int64_t full = stride * packed.size.height;
  const auto bytes = static_cast<int64_t>(tensor.data().size());
  if (bytes < full - (stride - row) || bytes > full) {
    return Invalid("data: got ", bytes, " bytes, but ", packed.size.width, "x", packed.size.height,
                   " pixels in rows of ", stride, " bytes make ", full);
  }
  return stride;
}

absl::StatusOr<ImageInput> ReadImage(const v1::Tensor& tensor, const Preprocessing& steps) {
  BEV_ASSIGN_OR_RETURN(const auto kind, ReadImageEncoding(tensor.encoding()));
  const auto [encoding, format] = kind;
  const bool raw = encoding == ImageEncoding::kRaw;
  const ImageSize size = steps.expected;
  BEV_RETURN_IF_ERROR(CheckImageShape(tensor, size, raw ? BytesPerPixel(format) : 0));
  if (tensor.data().empty()) return Invalid("data: it is empty");
  if (steps.crop.resized.pixels() == 0) {
    return Invalid("camera: this model's resize leaves nothing of ", size.width, "x", size.height,
                   " pixels");
  }
  ImageView view{nullptr, size, int64_t{size.width} * BytesPerPixel(format), format};
  if (raw) {
    BEV_ASSIGN_OR_RETURN(view.row_stride, CheckRawBytes(tensor, view));
  }
  return ImageInput{encoding, {view, steps.crop}, tensor.data()};
}

absl::StatusOr<ImageInputs> ReadImages(const v1::Frame& message, const Model& model,
                                       const Rig& rig) {
  if (model.settings.encoder == Encoder::kNone) {
    return Invalid("inputs: model ", model.name,
                   " has no encoder, so it takes depth and features rather than images");
  }
  ImageInputs out{std::vector<ImageInput>(rig.cameras.size()), model.view.stride};
  const auto read = [&](const v1::Tensor& tensor) -> absl::Status {
    BEV_ASSIGN_OR_RETURN(const size_t index, FindCamera(rig, tensor.camera()));
    if (!out.images[index].data.empty()) return Invalid("camera: it has an image already");
    BEV_ASSIGN_OR_RETURN(out.images[index],
                         ReadImage(tensor, PreprocessingFor(model.view, rig.cameras[index])));
    return absl::OkStatus();
  };
  for (int i = 0; i < message.inputs_size(); ++i) {
    if (const absl::Status status = read(message.inputs(i)); !status.ok()) {
      return Within(InputLabel(i, message.inputs(i)), status);
    }
  }
  for (size_t i = 0; i < out.images.size(); ++i) {
    if (out.images[i].data.empty()) {
      return Invalid("inputs: there is no image for ", CameraLabel(i, rig.cameras[i].name));
    }
  }
  return out;
}

}  // namespace

absl::StatusOr<DType> ReadDType(v1::DataType dtype) {
  if (dtype == v1::DATA_TYPE_FP32) return DType::kFloat32;
  if (dtype == v1::DATA_TYPE_FP16) return DType::kFloat16;
  return Invalid("dtype: got ", dtype, "; give FP32 or FP16");
}

absl::StatusOr<Layout> ReadLayout(v1::Layout layout, Layout unspecified) {
  if (layout == v1::LAYOUT_UNSPECIFIED) return unspecified;
  if (layout == v1::LAYOUT_CHANNELS_FIRST) return Layout::kChannelsFirst;
  if (layout == v1::LAYOUT_CHANNELS_LAST) return Layout::kChannelsLast;
  return Invalid("layout: got ", layout, "; give CHANNELS_FIRST or CHANNELS_LAST");
}

absl::Status CheckDense(v1::Encoding encoding) {
  if (encoding == v1::ENCODING_UNSPECIFIED || encoding == v1::ENCODING_DENSE)
    return absl::OkStatus();
  return Invalid("encoding: got ", encoding, "; give DENSE");
}

absl::StatusOr<std::variant<TensorInputs, ImageInputs>> ReadInputs(const v1::Frame& message,
                                                                   const Model& model,
                                                                   const Rig& rig) {
  if (message.inputs().empty()) return Invalid("inputs: give images, or depth and features");
  constexpr std::array kNames{kImageInput, kDepthInput, kLogitsInput, kFeaturesInput};
  const bool images = message.inputs(0).name() == kImageInput;
  for (int i = 0; i < message.inputs_size(); ++i) {
    const v1::Tensor& tensor = message.inputs(i);
    if (std::ranges::find(kNames, tensor.name()) == kNames.end()) {
      return Invalid(InputLabel(i, tensor), "name: give one of ", absl::StrJoin(kNames, ", "));
    }
    if ((tensor.name() == kImageInput) != images) {
      return Invalid(InputLabel(i, tensor), "name: a frame has images or tensors, not both");
    }
  }
  if (images) return ReadImages(message, model, rig);
  const ImageSize size = model.view.feature_size();
  return ReadTensors(
      message, {static_cast<int>(rig.cameras.size()), static_cast<int>(model.view.depths.size()),
                size.height, size.width});
}

}  // namespace bevserve
