// The GPU's resize against the CPU's, which tests/e2e compares with Pillow itself.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "kernels/detail/image/cuda.h"
#include "kernels/detail/image/resize_threads.h"
#include "kernels/geometry/resample.h"
#include "tests/kernels/device.h"

namespace bevserve {
namespace {

using gpu::ResizeTuning;

constexpr int kFormats = static_cast<int>(PixelFormat::kUyvy) + 1;

struct Case {
  std::vector<SourceImage> images;
  ImageSize input;
};

class ResizeTest : public testing::Test {
 protected:
  ResizeTest() {
    for (uint8_t& value : noise_) value = static_cast<uint8_t>(random_.Int(0, 255));
  }

  // Every format and filter, aligned or not, enlarged and shrunk, with crops that leave the image
  // on any side.
  std::vector<Case> Cases() {
    std::vector<Case> cases;
    for (const int cameras : {1, 4, 9, 32}) {
      Case& mixed = cases.emplace_back(Case{{}, {random_.Int(65, 150), random_.Int(30, 60)}});
      for (int i = 0; i < cameras; ++i) {
        mixed.images.push_back({View({random_.Int(1, 500), random_.Int(1, 300)}, i),
                                {{random_.Int(1, 300), random_.Int(1, 200)},
                                 random_.Int(-80, 40),
                                 random_.Int(-50, 40),
                                 static_cast<ResizeFilter>(i % 2)}});
      }
    }
    // The edge rules of chroma upsampling, with no filter to blur them.
    for (int width = 1; width <= 18; ++width) {
      Case& tiny = cases.emplace_back(Case{{}, {18, 5}});
      for (int i = 0; i < kFormats; ++i) {
        const ImageView view = View({width, random_.Int(1, 5)}, i);
        tiny.images.push_back({view, {view.size}});
      }
    }
    // Windows longer than a tile, and an image that the crop misses.
    cases.push_back({{{View({3000, 9}, 5), {{7, 2}}},
                      {View({9, 3000}, 0), {{2, 5}}},
                      {View({40, 40}, 6), {{20, 20}, 0, 20}}},
                     {7, 5}});
    // BEVDet's own sizes.
    const ImageView street = DecodedView({1600, 900}, PixelFormat::kJpeg420);
    cases.push_back({{{street, {{704, 396}, 0, 140}}}, {704, 256}});
    cases.back().images[0].view.pixels = noise_.data();
    return cases;
  }

  const std::unique_ptr<Device> cpu_ = MakeCpuDevice();

 private:
  ImageView View(ImageSize size, int index) {
    const auto format = static_cast<PixelFormat>(index % kFormats);
    if (IsRawYuv(format)) {
      size = {size.width + size.width % 2, size.height + size.height % 2};
    }
    ImageView view = DecodedView(size, format);
    view.yuv = {random_.Coin(), random_.Coin()};
    view.pixels = noise_.data() + 16 * random_.Int(0, 1000);
    if (random_.Int(0, 3) == 0) view.pixels += random_.Int(1, 7);
    if (random_.Int(0, 3) == 0) {
      view.row_stride = size.width * BytesPerPixel(format) + random_.Int(0, 5);
      if (IsJpegPlanes(format)) view.row_stride += view.row_stride % 2;
    }
    return view;
  }

  Random random_{3};
  std::vector<uint8_t> noise_ = std::vector<uint8_t>(9 << 18);
};
using CudaResizeTest = ResizeTest;

// Points the images at copies that hold `fill` outside BytesRead().
std::vector<std::vector<uint8_t>> KeepOnlyBytesRead(Case& test, uint8_t fill) {
  std::vector<std::vector<uint8_t>> copies;
  for (SourceImage& image : test.images) {
    uint8_t* copy = copies.emplace_back(image.view.bytes(), fill).data();
    for (const auto [offset, size] : BytesRead(image, test.input))
      std::memcpy(copy + offset, image.view.pixels + offset, size);
    image.view.pixels = copy;
  }
  return copies;
}

void RunHorizontalBlock(const gpu::ResizePlan& plan, int block_x, int block_y) {
  std::vector<gpu::HorizontalPass> threads;
  threads.reserve(ResizeTuning::kThreads);
  for (int i = 0; i < ResizeTuning::kThreads; ++i)
    threads.emplace_back(plan, plan.jobs[0], gpu::ResizeThread{block_x, block_y, i});
  gpu::SourceTile tile{};
  const gpu::WordWindow words = threads[0].block_words();
  for (int start = words.first; start < words.end; start += ResizeTuning::kTileWords) {
    for (const auto& thread : threads) thread.Convert(start, tile);
    for (auto& thread : threads) thread.Filter(start, tile);
  }
  for (const auto& thread : threads) thread.Store();
}

// Runs the threads of the GPU's kernels one after another.
std::string ResizeAsTheGpuDoes(const SourceImage& image, ImageSize input) {
  std::vector<uint8_t> scratch(gpu::ResizeScratchBytes({image}, input), 0xFF);
  const gpu::ResizePlan plan({image}, input, scratch.data());
  const gpu::ResizeJob& job = plan.jobs[0];
  for (int out = 0; out < std::max(input.width, input.height); ++out) {
    WriteTaps(plan, job.horizontal, out);
    WriteTaps(plan, job.vertical, out);
  }
  std::string rgb(3 * input.pixels(), '\xFF');
  const auto write = [&](int64_t pixel, Rgb value) { std::ranges::copy(value, &rgb[3 * pixel]); };
  for (int x = 0; x < plan.pitch / ResizeTuning::kColumns; ++x) {
    for (int y = 0; y < plan.row_blocks; ++y) RunHorizontalBlock(plan, x, y);
    for (int y = 0; y < gpu::BlocksOf(input.height, ResizeTuning::kOutputRows); ++y) {
      for (int i = 0; i < ResizeTuning::kThreads; ++i) VerticalPass(plan, job, {x, y, i}, write);
    }
  }
  return rgb;
}

TEST_F(ResizeTest, TheGpusThreadsGiveTheCpusBytesAndNeitherNeedsMoreThanBytesRead) {
  for (Case& test : Cases()) {
    const std::string expected = cpu_->EncodeColour(test.images, test.input, 1).rgb;
    const auto expect_same = [&] {
      std::string actual;
      for (const SourceImage& image : test.images) actual += ResizeAsTheGpuDoes(image, test.input);
      EXPECT_TRUE(actual == expected) << test.images[0].view.size.width;
    };
    expect_same();
    const auto copies = KeepOnlyBytesRead(test, 0x55);
    expect_same();
    EXPECT_TRUE(cpu_->EncodeColour(test.images, test.input, 1).rgb == expected);
  }
}

TEST(BytesReadTest, CoversTheCropsRowsAndTheChromaBesideThem) {
  const SourceImage image{DecodedView({1600, 900}, PixelFormat::kJpeg420), {{704, 396}, 0, 140}};
  const Window rows = RowsRead(image, {704, 256});
  EXPECT_EQ(rows.first, 315);
  EXPECT_EQ(rows.end(), 900);
  std::vector<int64_t> ranges;
  for (const auto [offset, size] : BytesRead(image, {704, 256}))
    ranges.insert(ranges.end(), {offset, size});
  EXPECT_EQ(ranges, (std::vector<int64_t>{315L * 1600, 585L * 1600, 912L * 1600 + 157L * 800,
                                          293L * 800, 912L * 2000 + 157L * 800, 293L * 800}));
  EXPECT_TRUE(BytesRead({image.view, {{704, 396}, 0, 396}}, {704, 256}).empty());
}

TEST(DecodedViewTest, PlanesAreAlignedAndFillTheBytes) {
  for (int i = 0; i < 70 * kFormats; ++i) {
    const ImageSize size{1 + i / kFormats, 2 + 2 * (i % 19)};
    const ImageView view = DecodedView(size, static_cast<PixelFormat>(i % kFormats));
    int64_t end = 0;
    for (const Plane& plane : PlanesOf(view)) {
      if (plane.rows == 0) continue;
      EXPECT_EQ(plane.offset, end);
      EXPECT_EQ(plane.row_stride % 16, 0);
      end += plane.rows * plane.row_stride;
    }
    EXPECT_EQ(view.bytes(), end);
    EXPECT_LE(end, MostDecodedBytes(size));
  }
}

TEST(ResizeScratchTest, MisalignedScratchIsRefused) {
  alignas(16) std::array<uint8_t, 2> memory{};
  const SourceImage image{DecodedView({1, 1}, PixelFormat::kRgb), {{1, 1}}};
  EXPECT_TRUE(
      absl::IsInvalidArgument(gpu::ResizeAsync({image}, {1, 1}, nullptr, &memory[1], nullptr)));
}

TEST_F(CudaResizeTest, ResizesToTheCpusBytes) {
  SKIP_WITHOUT_GPU();
  const auto cuda = MakeCudaDevice();
  for (const auto& [images, input] : Cases()) {
    const int stride = input.width % 4 == 0 && input.height % 4 == 0 ? 4 : 1;
    const ColourEncoded expected = cpu_->EncodeColour(images, input, stride);
    const ColourEncoded actual = cuda->EncodeColour(images, input, stride);
    EXPECT_TRUE(actual.rgb == expected.rgb) << images[0].view.size.width;
    EXPECT_TRUE(actual.features == expected.features) << images[0].view.size.width;
  }
}

TEST_F(CudaResizeTest, NormalisesToTheCpusBytesDirectlyAndInAGraph) {
  SKIP_WITHOUT_GPU();
  for (const bool capture : {false, true}) {
    const auto cuda = MakeCudaDevice(capture);
    int form = 0;
    for (const auto& [images, input] : Cases()) {
      const Normalisation normalisation{.blue_first = form / 4 % 2 == 0,
                                        .dtype = static_cast<DType>(form % 2),
                                        .layout = static_cast<Layout>(form / 2 % 2)};
      EXPECT_TRUE(cuda->ResizeAndNormalise(images, input, normalisation) ==
                  cpu_->ResizeAndNormalise(images, input, normalisation))
          << form;
      ++form;
    }
  }
}

}  // namespace
}  // namespace bevserve
