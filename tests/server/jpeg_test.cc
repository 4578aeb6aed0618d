// libjpeg's plain decoding of a whole file is the oracle: for planes, for windows of rows, and for
// IsWholeJpeg(), which stands between a GPU's decoder and another frame's pixels.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <vector>

// It needs <cstdio> first.
#include <jpeglib.h>

#include "absl/strings/match.h"
#include "common/codec/decode.h"
#include "common/codec/jpeg_encoder.h"
#include "tests/support/scenes.h"
#include "tests/support/status.h"

namespace bevserve {
namespace {

constexpr uint8_t kPoison = 0x55;

// The sampling factors of luma and of both chroma planes, and the format that they should have.
struct Sampling {
  int luma_h;
  int luma_v;
  int chroma_h;
  int chroma_v;
  PixelFormat format;
};

constexpr std::array<Sampling, 10> kSamplings{{
    {2, 2, 1, 1, PixelFormat::kJpeg420},
    {2, 1, 1, 1, PixelFormat::kJpeg422},
    {1, 1, 1, 1, PixelFormat::kJpeg444},
    {2, 2, 1, 2, PixelFormat::kJpeg422},
    {1, 2, 1, 2, PixelFormat::kJpeg444},
    {1, 2, 1, 1, PixelFormat::kRgb},
    {4, 1, 1, 1, PixelFormat::kRgb},
    {1, 3, 1, 1, PixelFormat::kRgb},
    {1, 4, 1, 2, PixelFormat::kRgb},
    {1, 1, 2, 2, PixelFormat::kRgb},
}};

void SetSampling(jpeg_compress_struct& info, const Sampling& sampling) {
  for (int i = 0; i < info.num_components; ++i) {
    info.comp_info[i].h_samp_factor = i == 0 ? sampling.luma_h : sampling.chroma_h;
    info.comp_info[i].v_samp_factor = i == 0 ? sampling.luma_v : sampling.chroma_v;
  }
}

// Noise of a random strength, with random quality, tables and restart markers.
std::string RandomJpeg(Random& random, ImageSize size,
                       absl::FunctionRef<void(jpeg_compress_struct&)> configure) {
  std::vector<uint8_t> pixels(3 * size.pixels());
  const int levels = 2 << random.Int(0, 7);
  for (uint8_t& value : pixels) value = random.Int(0, levels - 1);
  return EncodeJpeg({pixels.data(), size, 3L * size.width}, [&](jpeg_compress_struct& info) {
    jpeg_set_quality(&info, 20 * random.Int(2, 5), TRUE);
    info.optimize_coding = static_cast<boolean>(random.Coin());
    info.restart_interval = random.Int(0, 2);
    configure(info);
  });
}

std::string Damage(Random& random, std::string file, int kind) {
  const int at = random.Int(0, static_cast<int>(file.size()) - 3);
  if (kind % 4 == 0) file[at] = static_cast<char>(random.Int(0, 255));
  if (kind % 4 == 1) file.erase(at, random.Int(1, 20));
  if (kind % 4 == 2) file.erase(kind == 2 ? file.size() - 3 : at).append("\xFF\xD9");
  if (kind % 4 == 3) file.insert(at, file.substr(at, random.Int(1, 200)));
  return file;
}

Window RandomRows(Random& random, int height) {
  const int first = random.Int(0, height - 1);
  return {first, random.Int(0, height - first)};
}

// Decodes `rows`, poisons all but their BytesOfRows(), and compares them with the whole image.
void ExpectRowsOfWholeImage(std::string_view file, ImageView layout, Window rows) {
  std::vector<Rgb> expected(layout.size.pixels());
  Must(DecodeJpeg(file, layout.size, reinterpret_cast<uint8_t*>(expected.data())));
  std::vector<uint8_t> decoded(layout.bytes(), kPoison);
  Must(DecodeJpeg(file, layout, rows, decoded.data()));
  std::vector<uint8_t> kept(layout.bytes(), kPoison);
  for (const auto [offset, size] : BytesOfRows(layout, rows))
    std::copy_n(&decoded[offset], size, &kept[offset]);
  layout.pixels = kept.data();
  for (int y = rows.first; y < rows.end(); ++y) {
    for (int x = 0; x < layout.size.width; ++x) {
      ASSERT_EQ(PixelAt(layout, x, y), expected[y * layout.size.width + x])
          << x << ", " << y << " in format " << static_cast<int>(layout.format);
    }
  }
}

TEST(JpegTest, PlanesAndWindowsOfRowsGiveLibjpegsPixels) {
  Random random(1);
  for (int i = 0; i < 600 && !HasFailure(); ++i) {
    SCOPED_TRACE(i);
    const Sampling& sampling = kSamplings[i % kSamplings.size()];
    const std::array<int, 3> heights{6, 50, 700};
    const ImageSize size{random.Int(1, random.Coin() ? 6 : 50), random.Int(1, heights[i % 3])};
    const std::string file = RandomJpeg(random, size, [&](jpeg_compress_struct& info) {
      SetSampling(info, sampling);
      if (random.Int(0, 3) == 0) jpeg_simple_progression(&info);
    });
    const JpegHeader header = Must(ReadJpegHeader(file, size));
    EXPECT_TRUE(header.is_ordinary);
    ASSERT_EQ(header.planar_format, sampling.format);
    for (const Window rows : {Window{0, size.height}, RandomRows(random, size.height)}) {
      ExpectRowsOfWholeImage(file, DecodedView(size, PixelFormat::kRgb), rows);
      ExpectRowsOfWholeImage(file, DecodedView(size, header.planar_format), rows);
    }
  }
}

TEST(JpegTest, GreyRgbAndLosslessFilesAreDecodedToRgb) {
  constexpr ImageSize kSize{9, 200};
  Random random(2);
  for (const J_COLOR_SPACE space : {JCS_GRAYSCALE, JCS_RGB}) {
    for (const bool lossless : {false, true}) {
      const std::string file = RandomJpeg(random, kSize, [&](jpeg_compress_struct& info) {
        jpeg_set_colorspace(&info, space);
        info.restart_interval = 0;
        if (lossless) jpeg_enable_lossless(&info, 1, 0);
      });
      const JpegHeader header = Must(ReadJpegHeader(file, kSize));
      EXPECT_EQ(header.planar_format, PixelFormat::kRgb);
      EXPECT_EQ(header.is_ordinary, space == JCS_GRAYSCALE && !lossless);
      ExpectRowsOfWholeImage(file, DecodedView(kSize, PixelFormat::kRgb), {90, 20});
    }
  }
}

TEST(JpegTest, AnotherSizeOrOtherPlanesAreRefused) {
  constexpr ImageSize kSize{40, 30};
  const std::string file = MakeGreyJpeg(kSize, 7);
  EXPECT_EQ(ReadJpegHeader(file, {30, 40}).status(), WrongImageSize(40, 30, {30, 40}));
  std::vector<uint8_t> pixels(MostDecodedBytes(kSize));
  for (const ImageView& layout : {DecodedView(kSize, PixelFormat::kJpeg444),
                                  ImageView{nullptr, kSize, 40, PixelFormat::kJpeg420}}) {
    EXPECT_TRUE(absl::IsInvalidArgument(DecodeJpeg(file, layout, {0, 30}, pixels.data())));
  }
}

TEST(JpegTest, RowsFarFromTheWindowAreSkippedAndStillReportProgress) {
  constexpr ImageSize kSize{16, 4000};
  const std::string file = MakeGreyJpeg(kSize, 7);
  for (const PixelFormat format : {PixelFormat::kRgb, PixelFormat::kJpeg420}) {
    const ImageView layout = DecodedView(kSize, format);
    std::vector<uint8_t> pixels(layout.bytes(), kPoison);
    Must(DecodeJpeg(file, layout, {2000, 10}, pixels.data()));
    EXPECT_GT(std::ranges::count(pixels, kPoison), layout.bytes() * 95 / 100);
    int calls = 0;
    const auto stop = [&] { return ++calls < 10 ? absl::OkStatus() : absl::CancelledError(); };
    EXPECT_EQ(DecodeJpeg(file, layout, {}, pixels.data(), stop), absl::CancelledError());
  }
}

TEST(JpegTest, DamageOutsideTheWindowIsReportedAsInAWholeImage) {
  constexpr ImageSize kSize{20, 300};
  Random random(3);
  std::vector<uint8_t> pixels(MostDecodedBytes(kSize));
  int refused = 0;
  int leftovers = 0;
  for (int i = 0; i < 1500; ++i) {
    const std::string intact = RandomJpeg(random, kSize, [&](jpeg_compress_struct& info) {
      SetSampling(info, kSamplings[i % kSamplings.size()]);
      if (i % 7 == 0) jpeg_simple_progression(&info);
    });
    const std::string file = Damage(random, intact, random.Int(0, 3));
    const auto whole = DecodeJpeg(file, kSize, pixels.data());
    refused += static_cast<int>(!whole.ok());
    leftovers += static_cast<int>(absl::StrContains(whole.message(), "left over"));
    const JpegHeader header = ReadJpegHeader(file, kSize).value_or(JpegHeader());
    for (const PixelFormat format : {PixelFormat::kRgb, header.planar_format}) {
      const auto part = DecodeJpeg(file, DecodedView(kSize, format),
                                   RandomRows(random, kSize.height), pixels.data());
      ASSERT_EQ(part, whole) << i;
    }
  }
  EXPECT_GT(refused, 500);
  EXPECT_GT(leftovers, 50);
}

TEST(JpegTest, EveryIntactFileIsWholeAndNoneThatLibjpegRefuses) {
  constexpr ImageSize kSize{61, 45};
  Random random(4);
  std::vector<uint8_t> rgb(3 * kSize.pixels());
  int refused = 0;
  for (int i = 0; i < 300; ++i) {
    const std::string file = RandomJpeg(random, kSize, [&](jpeg_compress_struct& info) {
      if (i % 4 == 0) jpeg_set_colorspace(&info, JCS_GRAYSCALE);
      SetSampling(info, kSamplings[random.Int(0, 5)]);
    });
    ASSERT_TRUE(IsWholeJpeg(file, kSize)) << i;
    for (int j = 0; j < 40; ++j) {
      const std::string damaged = Damage(random, file, j);
      if (DecodeJpeg(damaged, kSize, rgb.data()).ok()) continue;
      ++refused;
      ASSERT_FALSE(IsWholeJpeg(damaged, kSize)) << i << ", " << j;
    }
  }
  EXPECT_GT(refused, 3000);
}

}  // namespace
}  // namespace bevserve
