#include "kernels/detail/image/cpu.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <vector>

#include "kernels/detail/cpu/convert.h"
#include "kernels/geometry/format_dispatch.h"
#include "kernels/geometry/resample.h"

namespace bevserve::cpu {
namespace {

[[gnu::flatten]] void ConvertRow(const ImageView& image, int64_t y, Rgb* row) {
  WithConstantFormat(image, [&](const ImageView& view) {
    for (int64_t x = 0; x < view.size.width; ++x) row[x] = PixelAt(view, x, y);
  });
}

// The horizontal pass over source rows `rows`.
std::vector<Rgb> ResizeRows(const SourceImage& image, Window rows, int64_t width) {
  const Resampler resampler = Resampler::Horizontal(image);
  const int64_t taps = resampler.max_taps();
  std::vector<Window> windows(width);
  std::vector<int32_t> weights(width * taps);
  for (int x = 0; x < width; ++x) {
    windows[x] = resampler.WindowAt(x);
    resampler.WriteWeights(x, &weights[x * taps], 1);
  }
  std::vector<Rgb> source(image.view.size.width);
  std::vector<Rgb> out(rows.count * width);
  for (int64_t y = 0; y < rows.count; ++y) {
    ConvertRow(image.view, rows.first + y, source.data());
    for (int64_t x = 0; x < width; ++x) {
      std::array<int32_t, 3> sums{};
      for (int k = 0; k < windows[x].count; ++k) {
        for (int c = 0; c < 3; ++c)
          sums[c] += source[windows[x].first + k][c] * weights[x * taps + k];
      }
      std::ranges::transform(sums, out[y * width + x].begin(), Resampler::ToPixel);
    }
  }
  return out;
}

// Calls take(y, pixels) for each row of the result.
template <typename Take>
void ResizeOne(const SourceImage& image, ImageSize input, Take take) {
  const Resampler resampler = Resampler::Vertical(image);
  const Window rows = RowsRead(image, input);
  const std::vector<Rgb> narrow = ResizeRows(image, rows, input.width);
  const int64_t row_bytes = int64_t{input.width} * 3;
  std::vector<int32_t> weights(resampler.max_taps());
  std::vector<int32_t> sums(row_bytes);
  std::vector<Rgb> pixels(input.width);
  for (int y = 0; y < input.height; ++y) {
    const Window window = resampler.WindowAt(y);
    resampler.WriteWeights(y, weights.data(), 1);
    std::ranges::fill(sums, 0);
    for (int k = 0; k < window.count; ++k) {
      const uint8_t* row = reinterpret_cast<const uint8_t*>(narrow.data()) +
                           (window.first + k - rows.first) * row_bytes;
      const int32_t weight = weights[k];
      for (int64_t i = 0; i < row_bytes; ++i) sums[i] += row[i] * weight;
    }
    std::ranges::transform(sums, reinterpret_cast<uint8_t*>(pixels.data()), Resampler::ToPixel);
    take(y, pixels);
  }
}

}  // namespace

void Resize(absl::Span<const SourceImage> images, ImageSize input, uint8_t* rgb,
            ThreadPool& threads) {
  threads.ParallelFor(std::ssize(images), [&](int64_t camera) {
    ResizeOne(images[camera], input, [&](int64_t y, const std::vector<Rgb>& row) {
      std::memcpy(rgb + (camera * input.height + y) * input.width * 3, row.data(), row.size() * 3);
    });
  });
}

void ResizeAndNormalise(absl::Span<const SourceImage> images, ImageSize input,
                        const Normalisation& normalisation, void* out, ThreadPool& threads) {
  const Strides strides = StridesOf({1, 3, static_cast<int>(input.pixels())}, normalisation.layout);
  threads.ParallelFor(std::ssize(images), [&](int64_t camera) {
    std::vector<float> values(strides.camera);
    ResizeOne(images[camera], input, [&](int64_t y, const std::vector<Rgb>& row) {
      for (int plane = 0; plane < 3; ++plane) {
        float* start = &values[plane * strides.plane + y * input.width * strides.pixel];
        for (int64_t x = 0; x < input.width; ++x) {
          start[x * strides.pixel] = normalisation.Value(row[x], plane);
        }
      }
    });
    FromFloat(values.data(), strides.camera, normalisation.dtype,
              static_cast<std::byte*>(out) + camera * strides.camera * SizeOf(normalisation.dtype));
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
