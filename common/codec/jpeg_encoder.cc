#include "common/codec/jpeg_encoder.h"

#include <cstdio>
#include <cstdlib>
#include <vector>

// It needs <cstdio> first.
#include <jpeglib.h>

#include "common/codec/decode.h"

namespace bevserve {

std::string EncodeJpeg(const ImageView& image,
                       absl::FunctionRef<void(jpeg_compress_struct&)> configure) {
  jpeg_error_mgr errors{};
  jpeg_compress_struct info{};
  info.err = jpeg_std_error(&errors);
  jpeg_create_compress(&info);
  unsigned char* bytes = nullptr;
  size_t count = 0;
  jpeg_mem_dest(&info, &bytes, &count);
  info.image_width = image.size.width;
  info.image_height = image.size.height;
  info.input_components = 3;
  info.in_color_space = JCS_RGB;
  jpeg_set_defaults(&info);
  configure(info);
  jpeg_start_compress(&info, TRUE);
  while (info.next_scanline < info.image_height) {
    auto* row = const_cast<uint8_t*>(image.pixels + info.next_scanline * image.row_stride);
    jpeg_write_scanlines(&info, &row, 1);
  }
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  std::string file(reinterpret_cast<const char*>(bytes), count);
  std::free(bytes);
  return file;
}

std::string MakeGreyJpeg(ImageSize size, uint8_t level) {
  const std::vector<uint8_t> row(int64_t{size.width} * 3, level);
  return EncodeJpeg({.pixels = row.data(), .size = size, .row_stride = 0},
                    [](jpeg_compress_struct&) {});
}

}  // namespace bevserve
