#include <array>
#include <csetjmp>
#include <cstdio>

// These need <cstdio> first, and this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "server/codec/decode.h"

namespace bevserve {
namespace {

// Encoders write about ten scans. A file of thousands is tiny, and takes minutes to decode.
constexpr int kMaxScans = 100;

// libjpeg reports errors by longjmp, so no frame between Decode() and a handler has a destructor.
class JpegReader {
 public:
  JpegReader() {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = OnError;
    errors_.emit_message = OnMessage;
    progress_.progress_monitor = OnProgress;
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&info_); }

  absl::Status Decode(std::string_view file, ImageSize size, uint8_t* rgb) {
    if (setjmp(escape_) != 0) {  // NOLINT(modernize-avoid-setjmp-longjmp): libjpeg's contract
      if (info_.input_scan_number > kMaxScans) {
        return Invalid("the JPEG has over ", kMaxScans, " scans");
      }
      return Invalid("the JPEG cannot be decoded: ", message_.data());
    }
    jpeg_create_decompress(&info_);
    info_.progress = &progress_;
    jpeg_mem_src(&info_, reinterpret_cast<const unsigned char*>(file.data()), file.size());
    jpeg_read_header(&info_, TRUE);
    if (ImageSize{static_cast<int>(info_.image_width), static_cast<int>(info_.image_height)} !=
        size) {
      return WrongImageSize(info_.image_width, info_.image_height, size);
    }
    if (info_.num_components == 4) return Invalid("the JPEG is CMYK; save it as RGB or grey");
    info_.out_color_space = JCS_RGB;
    jpeg_start_decompress(&info_);
    while (info_.output_scanline < info_.output_height) {
      JSAMPROW row = rgb + int64_t{info_.output_scanline} * size.width * 3;
      jpeg_read_scanlines(&info_, &row, 1);
    }
    jpeg_finish_decompress(&info_);
    return absl::OkStatus();
  }

 private:
  static JpegReader& Self(j_common_ptr info) {
    return *static_cast<JpegReader*>(info->client_data);
  }

  [[noreturn]] static void OnError(j_common_ptr info) {
    info->err->format_message(info, Self(info).message_.data());
    std::longjmp(Self(info).escape_, 1);  // NOLINT(modernize-avoid-setjmp-longjmp)
  }

  // libjpeg only warns of missing data, and fills in grey. So a warning is an error here, except
  // those that intact files from webcams and editors raise.
  static void OnMessage(j_common_ptr info, int level) {
    const int code = info->err->msg_code;
    const bool harmless =
        code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR || code == JWRN_NOT_SEQUENTIAL;
    if (level < 0 && !harmless) OnError(info);
  }

  static void OnProgress(j_common_ptr info) {
    if (Self(info).info_.input_scan_number > kMaxScans) OnError(info);
  }

  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf escape_{};
  std::array<char, JMSG_LENGTH_MAX> message_{};
};

}  // namespace

absl::Status DecodeJpeg(std::string_view file, ImageSize size, uint8_t* rgb) {
  return JpegReader().Decode(file, size, rgb);
}

}  // namespace bevserve
