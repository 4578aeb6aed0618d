// The arithmetic of an antialiased resize that equals Pillow's bit for bit: two passes,
// horizontal first, with 22-bit fixed-point weights and 8-bit pixels between them.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "kernels/geometry/host_device.h"
#include "kernels/geometry/image.h"

namespace bevserve {

// A run of source pixels.
struct Window {
  int first = 0;
  int count = 0;

  BEV_HOST_DEVICE int end() const { return first + count; }
};

// One axis of a resize followed by a crop.
class Resampler {
 public:
  static constexpr int kFractionBits = 22;

  Resampler() = default;
  static Resampler Horizontal(const SourceImage& image) {
    return {image.view.size.width, image.crop.resized.width, image.crop.left, image.crop.filter};
  }
  static Resampler Vertical(const SourceImage& image) {
    return {image.view.size.height, image.crop.resized.height, image.crop.top, image.crop.filter};
  }

  // No window is longer than this.
  int max_taps() const { return 2 * static_cast<int>(std::ceil(radius())) + 1; }

  // The source pixels that make output pixel `out`: none where the crop leaves the image.
  BEV_HOST_DEVICE Window WindowAt(int out) const {
    if (out + offset_ < 0 || out + offset_ >= resized_) return {};
    const int first = static_cast<int>(std::floor(Centre(out) - radius() + 0.5));
    const int end = static_cast<int>(std::floor(Centre(out) + radius() + 0.5));
    const int clamped = first < 0 ? 0 : first;
    return {clamped, (end > source_ ? source_ : end) - clamped};
  }

  // Those of outputs [0, size) that lie inside the image.
  Window Inside(int size) const {
    const int first = offset_ < 0 ? -offset_ : 0;
    const int end = resized_ - offset_ < size ? resized_ - offset_ : size;
    return first < end ? Window{first, end - first} : Window{};
  }

  // The source pixels that outputs [0, size) read between them.
  Window Reach(int size) const {
    const Window inside = Inside(size);
    if (inside.count == 0) return {};
    const int start = WindowAt(inside.first).first;
    return {start, WindowAt(inside.end() - 1).end() - start};
  }

  // Calls take(k, weight) for each pixel of WindowAt(out), in order from k = 0.
  template <typename Take>
  BEV_HOST_DEVICE void ForEachWeight(int out, Take take) const {
    const Window window = WindowAt(out);
    double total = 0;
    for (int k = 0; k < window.count; ++k) total += Kernel(out, window.first + k);
    for (int k = 0; k < window.count; ++k) {
      const double weight = Kernel(out, window.first + k) / total * (1 << kFractionBits);
      take(k, static_cast<int32_t>(weight + (weight < 0 ? -0.5 : 0.5)));
    }
  }

  // Writes the weight of each pixel in WindowAt(out) to weights[0], weights[stride], and so on.
  BEV_HOST_DEVICE void WriteWeights(int out, int32_t* weights, int64_t stride) const {
    ForEachWeight(out, [&](int k, int32_t weight) { weights[k * stride] = weight; });
  }

  // Rounds and clamps a sum of pixel x weight.
  BEV_HOST_DEVICE static uint8_t ToPixel(int32_t sum) {
    const int32_t value = (sum + (1 << (kFractionBits - 1))) >> kFractionBits;
    if (value < 0) return 0;
    return static_cast<uint8_t>(value > 255 ? 255 : value);
  }

 private:
  Resampler(int source, int resized, int offset, ResizeFilter filter)
      : source_(source),
        resized_(resized),
        offset_(offset),
        is_bilinear_(filter == ResizeFilter::kBilinear),
        scale_(resized > 0 ? static_cast<double>(source) / resized : 1),
        blur_(scale_ < 1 ? 1 : scale_) {}

  BEV_HOST_DEVICE double Centre(int out) const { return (out + offset_ + 0.5) * scale_; }

  // Of the kernel, in source pixels.
  BEV_HOST_DEVICE double radius() const { return is_bilinear_ ? blur_ : 2 * blur_; }

  // A triangle, or Keys' cubic with a = -0.5, widened when shrinking.
  BEV_HOST_DEVICE double Kernel(int out, int source) const {
    const double x = std::fabs((source - Centre(out) + 0.5) * (1 / blur_));
    if (is_bilinear_) return x < 1 ? 1 - x : 0;
    if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
  }

  int source_ = 0;
  int resized_ = 0;
  int offset_ = 0;
  bool is_bilinear_ = false;
  double scale_ = 1;
  double blur_ = 1;
};

// The source rows that a resize to `input` uses: none if the crop is above or below the image.
Window RowsRead(const SourceImage& image, ImageSize input);

// The rows of one of PlanesOf(view) that the pixels of `rows` are made from.
Window PlaneRows(const ImageView& view, int plane, Window rows);

struct ByteRange {
  int64_t offset = 0;  // from ImageView::pixels
  int64_t size = 0;
};

// The bytes that the pixels of `rows` are made from: one range for each plane, which ends at a
// row's last pixel, or no range if there are no rows.
std::vector<ByteRange> BytesOfRows(const ImageView& view, Window rows);

// BytesOfRows() for RowsRead(). The resize reads nothing else, so the rest need not be decoded or
// uploaded.
std::vector<ByteRange> BytesRead(const SourceImage& image, ImageSize input);

// The colour encoder's feature for one channel of the block whose top left value is at `corner`,
// in packed RGB rows of `width` pixels.
BEV_HOST_DEVICE inline float BlockMean(const uint8_t* corner, int width, int stride) {
  int64_t sum = 0;
  for (int64_t y = 0; y < stride; ++y) {
    for (int64_t x = 0; x < stride; ++x) sum += corner[(y * width + x) * 3];
  }
  return static_cast<float>(sum) / (255.0F * static_cast<float>(stride * stride));
}

}  // namespace bevserve
