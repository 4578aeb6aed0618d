#include "client/cli/image_file.h"

#include <png.h>
#include <turbojpeg.h>

#include <memory>

#include "common/codec/decode.h"
#include "kernels/status_macros.h"

namespace bevserve::cli {
namespace {

using JpegDecoder = std::unique_ptr<void, decltype(&tj3Destroy)>;

const unsigned char* BytesOf(const std::string& file) {
  return reinterpret_cast<const unsigned char*>(file.data());
}

// A warning, such as for stray bytes, is no reason not to use the file.
absl::Status CheckJpeg(const JpegDecoder& jpeg, int outcome) {
  if (outcome == 0 || tj3GetErrorCode(jpeg.get()) != TJERR_FATAL) return absl::OkStatus();
  return Invalid(tj3GetErrorStr(jpeg.get()));
}

absl::Status BeginPng(const std::string& file, png_image& image) {
  image.version = PNG_IMAGE_VERSION;
  if (png_image_begin_read_from_memory(&image, file.data(), file.size()) != 0)
    return absl::OkStatus();
  return Invalid(image.message);
}

}  // namespace

absl::StatusOr<ImageSize> SizeOfImage(const std::string& file) {
  if (IsPng(file)) {
    png_image image{};
    BEV_RETURN_IF_ERROR(BeginPng(file, image));
    const ImageSize size{static_cast<int>(image.width), static_cast<int>(image.height)};
    png_image_free(&image);
    return size;
  }
  const JpegDecoder jpeg(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  BEV_RETURN_IF_ERROR(CheckJpeg(jpeg, tj3DecompressHeader(jpeg.get(), BytesOf(file), file.size())));
  return ImageSize{tj3Get(jpeg.get(), TJPARAM_JPEGWIDTH), tj3Get(jpeg.get(), TJPARAM_JPEGHEIGHT)};
}

}  // namespace bevserve::cli
