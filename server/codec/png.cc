#include <png.h>

#include <csetjmp>
#include <cstring>
#include <string>

#include "kernels/quote.h"
#include "server/codec/decode.h"

namespace bevserve {
namespace {

// libpng reports errors by longjmp, so no frame between Decode() and a handler has a destructor.
// Its simplified API would avoid that, but it applies gamma and alpha, which Pillow does not.
class PngReader {
 public:
  explicit PngReader(std::string_view file)
      : unread_(file),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, OnError, OnWarning)),
        info_(png_create_info_struct(png_)) {}
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  absl::Status Decode(ImageSize size, uint8_t* rgb) {
    if (info_ == nullptr) return absl::ResourceExhaustedError("no memory for the PNG decoder");
    if (setjmp(png_jmpbuf(png_)) != 0) {  // NOLINT(modernize-avoid-setjmp-longjmp): its contract
      return Invalid("the PNG cannot be decoded: ", Printable(message_));
    }
    png_set_read_fn(png_, this, OnRead);
    // Skip text and colour profiles, which may be compressed and of any size.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_read_info(png_, info_);
    const auto width = static_cast<int>(png_get_image_width(png_, info_));
    const auto height = static_cast<int>(png_get_image_height(png_, info_));
    if (ImageSize{width, height} != size) return WrongImageSize(width, height, size);
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_strip_alpha(png_);
    png_set_gray_to_rgb(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    for (int pass = 0; pass < passes; ++pass) {
      for (int64_t y = 0; y < height; ++y) png_read_row(png_, rgb + y * width * 3, nullptr);
    }
    png_read_end(png_, nullptr);
    return absl::OkStatus();
  }

 private:
  [[noreturn]] static void OnError(png_structp png, png_const_charp message) {
    static_cast<PngReader*>(png_get_error_ptr(png))->message_ = message;
    png_longjmp(png, 1);
  }

  // libpng warns only of what does not affect the pixels.
  static void OnWarning(png_structp /*png*/, png_const_charp /*message*/) {}

  static void OnRead(png_structp png, png_bytep out, size_t count) {
    std::string_view& unread = static_cast<PngReader*>(png_get_io_ptr(png))->unread_;
    if (count > unread.size()) png_error(png, "the file is truncated");
    std::memcpy(out, unread.data(), count);
    unread.remove_prefix(count);
  }

  std::string_view unread_;
  std::string message_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

absl::Status DecodePng(std::string_view file, ImageSize size, uint8_t* rgb) {
  return PngReader(file).Decode(size, rgb);
}

}  // namespace bevserve
