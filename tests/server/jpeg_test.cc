// IsWholeJpeg() stands between a GPU's decoder and another frame's pixels. libjpeg is its oracle.
#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

// It needs <cstdio> first.
#include <jpeglib.h>

#include "server/codec/decode.h"

namespace bevserve {
namespace {

constexpr ImageSize kSize{61, 45};

// Noise, of a strength and in a form that the seed chooses.
std::string RandomJpeg(std::mt19937& random) {
  jpeg_error_mgr errors{};
  jpeg_compress_struct info{};
  info.err = jpeg_std_error(&errors);
  jpeg_create_compress(&info);
  unsigned char* bytes = nullptr;
  size_t count = 0;
  jpeg_mem_dest(&info, &bytes, &count);
  info.image_width = kSize.width;
  info.image_height = kSize.height;
  info.input_components = random() % 4 == 0 ? 1 : 3;
  info.in_color_space = info.input_components == 1 ? JCS_GRAYSCALE : JCS_RGB;
  jpeg_set_defaults(&info);
  jpeg_set_quality(&info, static_cast<int>(40 + 20 * (random() % 4)), TRUE);
  info.comp_info[0].h_samp_factor = static_cast<int>(1 + random() % 2);
  info.comp_info[0].v_samp_factor = static_cast<int>(1 + random() % 2);
  info.optimize_coding = static_cast<boolean>(random() % 2);
  info.restart_interval = random() % 3;
  jpeg_start_compress(&info, TRUE);
  std::vector<uint8_t> pixels(size_t{3} * kSize.width);
  const unsigned levels = 2U << (random() % 8);
  while (info.next_scanline < info.image_height) {
    for (uint8_t& value : pixels) value = random() % levels;
    JSAMPROW row = pixels.data();
    jpeg_write_scanlines(&info, &row, 1);
  }
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  std::string file(reinterpret_cast<const char*>(bytes), count);
  std::free(bytes);
  return file;
}

TEST(JpegTest, EveryIntactFileIsWholeAndNoneThatLibjpegRefuses) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same files each time
  std::vector<uint8_t> rgb(3 * kSize.pixels());
  int refused = 0;
  for (int i = 0; i < 300; ++i) {
    const std::string file = RandomJpeg(random);
    ASSERT_TRUE(IsWholeJpeg(file, kSize)) << i;
    for (int j = 0; j < 30; ++j) {
      std::string damaged = file;
      const size_t at = random() % (file.size() - 2);
      if (j % 3 == 0) damaged[at] = static_cast<char>(random());
      if (j % 3 == 1) damaged.erase(at, 1 + random() % 20);
      if (j % 3 == 2) damaged.erase(j == 2 ? file.size() - 3 : at).append("\xFF\xD9");
      if (DecodeJpeg(damaged, kSize, rgb.data()).ok()) continue;
      ++refused;
      ASSERT_FALSE(IsWholeJpeg(damaged, kSize)) << i << ", " << j;
    }
  }
  EXPECT_GT(refused, 3000);
}

}  // namespace
}  // namespace bevserve
