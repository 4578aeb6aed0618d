// The arithmetic of an antialiased bicubic resize that equals Pillow's bit for bit: two passes,
// horizontal first, with 22-bit fixed-point weights and 8-bit pixels between them.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/geometry/host_device.h"
#include "kernels/geometry/image.h"

namespace bevserve {

// A run of source pixels.
struct Window {
  int first = 0;
  int count = 0;
};

// One axis of a resize followed by a crop.
class Resampler {
 public:
  static constexpr int kFractionBits = 22;

  Resampler() = default;
  static Resampler Horizontal(const SourceImage& image) {
    return {image.view.size.width, image.crop.resized.width, image.crop.left};
  }
  static Resampler Vertical(const SourceImage& image) {
    return {image.view.size.height, image.crop.resized.height, image.crop.top};
  }

  // No window is longer than this.
  int max_taps() const { return 2 * static_cast<int>(std::ceil(2 * blur_)) + 1; }

  // The source pixels that make output pixel `out`: none where the crop leaves the image.
  BEV_HOST_DEVICE Window WindowAt(int out) const {
    if (out + offset_ < 0 || out + offset_ >= resized_) return {};
    const int first = static_cast<int>(std::floor(Centre(out) - 2 * blur_ + 0.5));
    const int end = static_cast<int>(std::floor(Centre(out) + 2 * blur_ + 0.5));
    const int clamped = first < 0 ? 0 : first;
    return {clamped, (end > source_ ? source_ : end) - clamped};
  }

  // The source pixels that outputs [0, size) read between them.
  Window Reach(int size) const {
    const int first = offset_ < 0 ? -offset_ : 0;
    const int last = (resized_ - offset_ < size ? resized_ - offset_ : size) - 1;
    if (last < first) return {};
    const int start = WindowAt(first).first;
    return {start, WindowAt(last).first + WindowAt(last).count - start};
  }

  // Writes the weight of each pixel in WindowAt(out) to weights[0], weights[stride], and so on.
  BEV_HOST_DEVICE void WriteWeights(int out, int32_t* weights, int64_t stride) const {
    const Window window = WindowAt(out);
    double total = 0;
    for (int k = 0; k < window.count; ++k) total += Kernel(out, window.first + k);
    for (int k = 0; k < window.count; ++k) {
      const double weight = Kernel(out, window.first + k) / total * (1 << kFractionBits);
      weights[k * stride] = static_cast<int32_t>(weight + (weight < 0 ? -0.5 : 0.5));
    }
  }

  // Rounds and clamps a sum of pixel x weight.
  BEV_HOST_DEVICE static uint8_t ToPixel(int32_t sum) {
    const int32_t value = (sum + (1 << (kFractionBits - 1))) >> kFractionBits;
    if (value < 0) return 0;
    return static_cast<uint8_t>(value > 255 ? 255 : value);
  }

 private:
  Resampler(int source, int resized, int offset)
      : source_(source),
        resized_(resized),
        offset_(offset),
        scale_(resized > 0 ? static_cast<double>(source) / resized : 1),
        blur_(scale_ < 1 ? 1 : scale_) {}

  BEV_HOST_DEVICE double Centre(int out) const { return (out + offset_ + 0.5) * scale_; }

  // Keys' cubic with a = -0.5, widened when shrinking.
  BEV_HOST_DEVICE double Kernel(int out, int source) const {
    const double x = std::fabs((source - Centre(out) + 0.5) * (1 / blur_));
    if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
  }

  int source_ = 0;
  int resized_ = 0;
  int offset_ = 0;
  double scale_ = 1;
  double blur_ = 1;
};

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
