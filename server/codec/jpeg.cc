#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <vector>

// These need <cstdio> first, and this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "server/codec/decode.h"
#include "server/codec/huffman_scan.h"

namespace bevserve {
namespace {

// Encoders write about ten scans. A file of thousands is tiny, and takes minutes to decode.
constexpr int kMaxScans = 100;

// libjpeg reports errors by longjmp, so no frame between Open() and a handler has a destructor.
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

  // Reads the header, and then leaves the rest to `read`.
  template <typename Read>
  absl::Status Open(std::string_view file, ImageSize size, Read read) {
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
    read(info_);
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
  return JpegReader().Open(file, size, [&](jpeg_decompress_struct& info) {
    info.out_color_space = JCS_RGB;
    jpeg_start_decompress(&info);
    while (info.output_scanline < info.output_height) {
      JSAMPROW row = rgb + int64_t{info.output_scanline} * size.width * 3;
      jpeg_read_scanlines(&info, &row, 1);
    }
    jpeg_finish_decompress(&info);
  });
}

bool IsWholeJpeg(std::string_view file, ImageSize size) {
  bool whole = false;
  const auto read = [&](jpeg_decompress_struct& info) {
    if (info.arith_code != 0 || jpeg_has_multiple_scans(&info) != 0) return;
    jpeg_start_decompress(&info);  // lays the MCUs out, and supplies the tables that MJPEG omits
    const auto table = [](const JHUFF_TBL* from) {
      HuffmanTable to;
      std::copy_n(&from->bits[1], to.counts.size(), to.counts.begin());
      std::ranges::copy(from->huffval, to.symbols.begin());
      return to;
    };
    ScanLayout layout{.mcus = int64_t{info.MCUs_per_row} * info.MCU_rows_in_scan,
                      .restart_interval = info.restart_interval};
    for (const int member : std::span(info.MCU_membership, info.blocks_in_MCU)) {
      const jpeg_component_info& component = *info.cur_comp_info[member];
      layout.blocks.push_back({table(info.dc_huff_tbl_ptrs[component.dc_tbl_no]),
                               table(info.ac_huff_tbl_ptrs[component.ac_tbl_no])});
    }
    whole = IsWholeScan(file.substr(file.size() - info.src->bytes_in_buffer), layout);
  };
  return JpegReader().Open(file, size, read).ok() && whole;
}

bool IsOrdinaryJpeg(std::string_view file, ImageSize size) {
  J_COLOR_SPACE space = JCS_UNKNOWN;
  const auto read = [&](const jpeg_decompress_struct& info) { space = info.jpeg_color_space; };
  return JpegReader().Open(file, size, read).ok() && (space == JCS_YCbCr || space == JCS_GRAYSCALE);
}

std::string MakeGreyJpeg(ImageSize size, uint8_t level) {
  jpeg_error_mgr errors{};
  jpeg_compress_struct info{};
  info.err = jpeg_std_error(&errors);
  jpeg_create_compress(&info);
  unsigned char* bytes = nullptr;
  size_t count = 0;
  jpeg_mem_dest(&info, &bytes, &count);
  info.image_width = size.width;
  info.image_height = size.height;
  info.input_components = 3;
  info.in_color_space = JCS_RGB;
  jpeg_set_defaults(&info);
  jpeg_start_compress(&info, TRUE);
  std::vector<uint8_t> pixels(int64_t{size.width} * 3, level);
  JSAMPROW row = pixels.data();
  while (info.next_scanline < info.image_height) jpeg_write_scanlines(&info, &row, 1);
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  std::string file(reinterpret_cast<const char*>(bytes), count);
  std::free(bytes);
  return file;
}

}  // namespace bevserve
