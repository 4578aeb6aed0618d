#include <png.h>

#include <bit>
#include <csetjmp>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <string>

#include "common/codec/decode.h"
#include "common/quote.h"

namespace bevserve {
namespace {

// libpng reports errors by longjmp, so no frame between Decode() and a handler has a destructor.
// Its simplified API would avoid that, but it applies gamma and alpha, which Pillow does not.
class PngReader {
 public:
  PngReader(std::string_view file, int bit_depth)
      : unread_(file),
        stated_depth_(bit_depth),
        png_(png_create_read_struct_2(PNG_LIBPNG_VER_STRING, this, OnError, OnWarning, this,
                                      OnAllocate, OnFree)),
        info_(png_create_info_struct(png_)) {}
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  absl::Status Decode(ImageSize size, uint8_t* rgb, DecodeProgress progress) {
    if (info_ == nullptr) return NoMemory();
    if (setjmp(png_jmpbuf(png_)) != 0) {  // NOLINT(modernize-avoid-setjmp-longjmp): its contract
      return out_of_memory_ ? NoMemory()
                            : Invalid("the PNG cannot be decoded: ", Printable(message_));
    }
    png_set_read_fn(png_, this, OnRead);
    // Skip text and colour profiles, which may be compressed and of any size.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_read_info(png_, info_);
    const auto width = static_cast<int>(png_get_image_width(png_, info_));
    const auto height = static_cast<int>(png_get_image_height(png_, info_));
    if (ImageSize{width, height} != size) return WrongImageSize(width, height, size);
    // After the last row libpng inflates whatever is left, which can be a thousand times its size.
    const size_t most_for_a_row = 2 * png_get_rowbytes(png_, info_) + kSlackBytes;
    png_set_expand(png_);
    if (png_get_bit_depth(png_, info_) == 16) {
      png_set_read_user_transform_fn(png_, OnWideRow);
      png_set_user_transform_info(png_, this, /*user_transform_depth=*/8,
                                  /*user_transform_channels=*/3);
    }
    png_set_strip_alpha(png_);
    png_set_gray_to_rgb(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    for (int pass = 0; pass < passes; ++pass) {
      for (int64_t y = 0; y < height; ++y) {
        BEV_RETURN_IF_ERROR(progress());
        allowance_ = most_for_a_row;
        png_read_row(png_, rgb + y * width * 3, nullptr);
      }
    }
    allowance_ = kNoLimit;
    png_read_end(png_, nullptr);
    return CheckBitDepth();
  }

 private:
  static constexpr size_t kNoLimit = std::numeric_limits<size_t>::max();
  static constexpr size_t kSlackBytes = 64 << 10;  // for reading ahead, and chunks' headers

  static absl::Status NoMemory() {
    return absl::ResourceExhaustedError("no host memory for the PNG decoder");
  }

  // Cameras leave 10, 12 or 14 bits at the low end of a 16-bit value, where they would read as
  // black.
  absl::Status CheckBitDepth() const {
    constexpr int kWidestSensor = 14;
    const auto used = static_cast<int>(std::bit_width(bits_seen_));
    if (stated_depth_ != 0 && used > stated_depth_)
      return Invalid("bit_depth is ", stated_depth_, ", but the PNG's values take ", used, " bits");
    if (stated_depth_ != 0 || used == 0 || used > kWidestSensor) return absl::OkStatus();
    return Invalid("the PNG has 16 bits, but its values take only ", used,
                   "; give bit_depth: the camera's, such as 12, or 16 if the picture is that dark");
  }

  // Narrows a row of big-endian RGB values to bytes, in place.
  static void OnWideRow(png_structp png, png_row_infop row, png_bytep bytes) {
    PngReader& self = *static_cast<PngReader*>(png_get_user_transform_ptr(png));
    const int shift = self.stated_depth_ == 0 ? 8 : self.stated_depth_ - 8;
    unsigned seen = 0;
    for (size_t i = 0; i < size_t{row->width} * 3; ++i) {
      const unsigned value = png_get_uint_16(bytes + 2 * i);
      seen |= value;
      bytes[i] = static_cast<png_byte>(value >> shift);
    }
    self.bits_seen_ |= seen;
  }

  static png_voidp OnAllocate(png_structp png, png_alloc_size_t bytes) {
    void* memory = std::malloc(bytes);
    if (memory == nullptr) static_cast<PngReader*>(png_get_mem_ptr(png))->out_of_memory_ = true;
    return memory;
  }
  static void OnFree(png_structp /*png*/, png_voidp memory) { std::free(memory); }

  [[noreturn]] static void OnError(png_structp png, png_const_charp message) {
    static_cast<PngReader*>(png_get_error_ptr(png))->message_ = message;
    png_longjmp(png, 1);
  }

  // libpng warns only of what does not affect the pixels.
  static void OnWarning(png_structp /*png*/, png_const_charp /*message*/) {}

  static void OnRead(png_structp png, png_bytep out, size_t count) {
    PngReader& self = *static_cast<PngReader*>(png_get_io_ptr(png));
    if (count > self.unread_.size()) png_error(png, "the file is truncated");
    if (count > self.allowance_) png_error(png, "it has far more data than its rows need");
    std::memcpy(out, self.unread_.data(), count);
    self.unread_.remove_prefix(count);
    self.allowance_ -= count;
  }

  std::string_view unread_;
  int stated_depth_;
  unsigned bits_seen_ = 0;       // in any 16-bit value
  size_t allowance_ = kNoLimit;  // the bytes that libpng may read in its current call
  bool out_of_memory_ = false;
  std::string message_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

absl::Status DecodePng(std::string_view file, ImageSize size, int bit_depth, uint8_t* rgb,
                       DecodeProgress progress) {
  return PngReader(file, bit_depth).Decode(size, rgb, progress);
}

}  // namespace bevserve
