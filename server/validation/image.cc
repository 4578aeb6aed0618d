#include "server/validation/image.h"

#include <utility>

#include "common/codec/decode.h"
#include "kernels/status_macros.h"
#include "server/core/dense.h"
#include "server/video/stream.h"

namespace bevserve {
namespace {

absl::StatusOr<std::pair<ImageEncoding, PixelFormat>> ReadImageEncoding(Encoding encoding) {
  switch (encoding) {
    case Encoding::kJpeg:
      return std::pair(ImageEncoding::kJpeg, PixelFormat::kRgb);
    case Encoding::kPng:
      return std::pair(ImageEncoding::kPng, PixelFormat::kRgb);
    case Encoding::kRgb8:
      return std::pair(ImageEncoding::kRaw, PixelFormat::kRgb);
    case Encoding::kBgr8:
      return std::pair(ImageEncoding::kRaw, PixelFormat::kBgr);
    case Encoding::kGrey8:
      return std::pair(ImageEncoding::kRaw, PixelFormat::kGrey);
    case Encoding::kNv12:
      return std::pair(ImageEncoding::kRaw, PixelFormat::kNv12);
    case Encoding::kYuyv:
      return std::pair(ImageEncoding::kRaw, PixelFormat::kYuyv);
    case Encoding::kUyvy:
      return std::pair(ImageEncoding::kRaw, PixelFormat::kUyvy);
    case Encoding::kH264:
    case Encoding::kH265:
      return std::pair(ImageEncoding::kVideo, PixelFormat::kNv12);
    default:
      return Invalid("encoding: got ", encoding,
                     "; give JPEG, PNG, RGB8, BGR8, GREY8, NV12, YUYV, UYVY, H264 or H265");
  }
}

absl::StatusOr<YuvCoding> ReadYuvCoding(const InputTensor& tensor, PixelFormat format) {
  using enum RequestedYuvMatrix;
  if (tensor.yuv_matrix < kUnspecified || tensor.yuv_matrix > kBt709)
    return Invalid("yuv_matrix: got ", tensor.yuv_matrix, "; give BT601 or BT709");
  if (!IsRawYuv(format) && (tensor.full_range || tensor.yuv_matrix != kUnspecified)) {
    return Invalid(tensor.full_range ? "full_range" : "yuv_matrix",
                   ": it is only for NV12, YUYV, UYVY and video; leave it out");
  }
  return YuvCoding{.is_bt709 = tensor.yuv_matrix == kBt709, .is_full_range = tensor.full_range};
}

absl::Status CheckFileOptions(FileOptions file) {
  if (file.bit_depth != 0 && (file.bit_depth < 8 || file.bit_depth > 16))
    return Invalid("bit_depth: got ", file.bit_depth, "; give 8 to 16");
  if (file.orientation < OrientationChoice::kUnspecified ||
      file.orientation > OrientationChoice::kIgnore)
    return Invalid("exif_orientation: got ", file.orientation, "; give APPLY or IGNORE");
  return absl::OkStatus();
}

absl::Status CheckImageShape(const InputTensor& tensor, ImageSize size, int channels) {
  if (tensor.layout != RequestedLayout::kUnspecified &&
      tensor.layout != RequestedLayout::kChannelsLast) {
    return Invalid("layout: an image's pixels are always interleaved");
  }
  const int64_t axes = std::ssize(tensor.shape);
  if (axes == 0) return absl::OkStatus();
  if (axes != 2 && (axes != 3 || (channels != 0 && tensor.shape[2] != channels))) {
    return Invalid("shape: got ", ShapeText(tensor),
                   "; give [height, width], then optionally the encoding's channels");
  }
  if (tensor.shape[0] == size.height && tensor.shape[1] == size.width) return absl::OkStatus();
  return Within("shape: ", WrongImageSize(tensor.shape[1], tensor.shape[0], size));
}

// Returns the row stride. The last row needs no padding.
absl::StatusOr<int64_t> CheckRawBytes(const InputTensor& tensor, const ImageView& packed) {
  const bool nv12 = packed.format == PixelFormat::kNv12;
  if ((IsRawYuv(packed.format) && packed.size.width % 2 != 0) ||
      (nv12 && packed.size.height % 2 != 0)) {
    return Invalid("encoding: it shares chroma between pairs of pixels, which ", packed.size.width,
                   "x", packed.size.height, " cannot be split into");
  }
  const int64_t row = packed.row_stride;
  const int64_t stride = tensor.row_stride == 0 ? row : tensor.row_stride;
  if (stride < row || stride > kMaxFrameBytes) {
    return Invalid("row_stride: ", stride, " does not suit rows of ", row, " bytes");
  }
  const int64_t full = stride * packed.rows();
  const int64_t bytes = tensor.bytes();
  if (bytes < full - (stride - row) || bytes > full) {
    return Invalid("data: got ", bytes, " bytes, but ", packed.size.width, "x", packed.size.height,
                   " pixels in rows of ", stride, " bytes make ", full);
  }
  return stride;
}

// What a video's headers say of its colours overrides what the request does.
absl::Status ApplyVideoFormat(const InputTensor& tensor, const VideoTurn* video, ImageView& view) {
  if (video == nullptr)
    return Invalid("encoding: a video packet builds on earlier ones, so send it on a stream");
  const VideoFormat& format = video->format(tensor.camera);
  if (format.size != view.size)
    return Within("data: ", WrongImageSize(format.size.width, format.size.height, view.size));
  view.yuv = {format.is_bt709.value_or(view.yuv.is_bt709),
              format.is_full_range.value_or(view.yuv.is_full_range)};
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ImageInput> ReadImage(const InputTensor& tensor, const Preprocessing& steps,
                                     const VideoTurn* video) {
  BEV_ASSIGN_OR_RETURN(const auto kind, ReadImageEncoding(tensor.encoding));
  const auto [encoding, format] = kind;
  const bool raw = encoding == ImageEncoding::kRaw;
  const ImageSize size = steps.expected;
  BEV_RETURN_IF_ERROR(CheckImageShape(tensor, size, raw ? BytesPerPixel(format) : 0));
  BEV_RETURN_IF_ERROR(CheckFileOptions(tensor.file));
  if (tensor.bytes() == 0) return Invalid("data: it is empty");
  if (steps.crop.resized.pixels() == 0) {
    return Invalid("camera: this model's resize leaves nothing of ", size.width, "x", size.height,
                   " pixels");
  }
  ImageView view{nullptr, size, int64_t{size.width} * BytesPerPixel(format), format};
  BEV_ASSIGN_OR_RETURN(view.yuv, ReadYuvCoding(tensor, format));
  if (raw) {
    BEV_ASSIGN_OR_RETURN(view.row_stride, CheckRawBytes(tensor, view));
  }
  if (encoding == ImageEncoding::kVideo) BEV_RETURN_IF_ERROR(ApplyVideoFormat(tensor, video, view));
  return ImageInput{encoding, {view, steps.crop}, tensor.payload(), tensor.file};
}

}  // namespace bevserve
