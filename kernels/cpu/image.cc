#include "kernels/cpu/image.h"

#include <algorithm>
#include <array>
#include <vector>

#include "kernels/geometry/resample.h"

namespace bevserve::cpu {
namespace {

// The horizontal pass over source rows `rows`, giving packed RGB.
std::vector<uint8_t> ResizeRows(const SourceImage& image, Window rows, int64_t width) {
  const Resampler resampler = Resampler::Horizontal(image);
  const int64_t taps = resampler.max_taps();
  std::vector<Window> windows(width);
  std::vector<int32_t> weights(width * taps);
  for (int x = 0; x < width; ++x) {
    windows[x] = resampler.WindowAt(x);
    resampler.WriteWeights(x, &weights[x * taps], 1);
  }
  const ImageView& view = image.view;
  const int64_t step = BytesPerPixel(view.format);
  const std::array offsets{ChannelOffset(view.format, 0), ChannelOffset(view.format, 1),
                           ChannelOffset(view.format, 2)};
  std::vector<uint8_t> out(rows.count * width * 3);
  for (int64_t y = 0; y < rows.count; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      const uint8_t* pixel =
          view.pixels + (rows.first + y) * view.row_stride + windows[x].first * step;
      std::array<int32_t, 3> sums{};
      for (int k = 0; k < windows[x].count; ++k, pixel += step) {
        for (int c = 0; c < 3; ++c) sums[c] += pixel[offsets[c]] * weights[x * taps + k];
      }
      std::ranges::transform(sums, &out[(y * width + x) * 3], Resampler::ToPixel);
    }
  }
  return out;
}

void ResizeOne(const SourceImage& image, ImageSize input, uint8_t* rgb) {
  const Resampler resampler = Resampler::Vertical(image);
  const Window rows = resampler.Reach(input.height);
  const std::vector<uint8_t> narrow = ResizeRows(image, rows, input.width);
  const int64_t row_bytes = int64_t{input.width} * 3;
  std::vector<int32_t> weights(resampler.max_taps());
  std::vector<int32_t> sums(row_bytes);
  for (int y = 0; y < input.height; ++y) {
    const Window window = resampler.WindowAt(y);
    resampler.WriteWeights(y, weights.data(), 1);
    std::ranges::fill(sums, 0);
    for (int k = 0; k < window.count; ++k) {
      const uint8_t* row = &narrow[(window.first + k - rows.first) * row_bytes];
      const int32_t weight = weights[k];
      for (int64_t i = 0; i < row_bytes; ++i) sums[i] += row[i] * weight;
    }
    std::ranges::transform(sums, rgb + y * row_bytes, Resampler::ToPixel);
  }
}

}  // namespace

void Resize(absl::Span<const SourceImage> images, ImageSize input, uint8_t* rgb,
            ThreadPool& threads) {
  threads.ParallelFor(std::ssize(images), [&](int64_t camera) {
    ResizeOne(images[camera], input, rgb + camera * input.pixels() * 3);
  });
}

void EncodeColour(const uint8_t* rgb, int cameras, ImageSize input, int stride, float* features,
                  ThreadPool& threads) {
  const int64_t columns = input.width / stride;
  threads.ParallelFor(int64_t{cameras} * (input.height / stride), [&](int64_t row) {
    for (int64_t column = 0; column < columns; ++column) {
      const uint8_t* corner = rgb + (row * input.width + column) * stride * 3;
      float* feature = features + (row * columns + column) * kColourChannels;
      for (int c = 0; c < 3; ++c) feature[c] = BlockMean(corner + c, input.width, stride);
      feature[3] = 1;
    }
  });
}

}  // namespace bevserve::cpu
