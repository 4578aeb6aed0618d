#pragma once

#include <array>
#include <cstdint>

#include "kernels/geometry/host_device.h"
#include "kernels/views.h"

namespace bevserve {

struct ImageSize {
  int width = 0;
  int height = 0;

  BEV_HOST_DEVICE int64_t pixels() const { return int64_t{width} * height; }
};

inline bool operator==(ImageSize a, ImageSize b) {
  return a.width == b.width && a.height == b.height;
}

// The two YUV formats are BT.601 with limited range, and need an even width. NV12 also needs an
// even height: its rows of luma are followed by half as many of interleaved U and V, at the same
// stride.
enum class PixelFormat : uint8_t { kRgb, kBgr, kGrey, kNv12, kYuyv };

// Along a row.
constexpr int BytesPerPixel(PixelFormat format) {
  if (format == PixelFormat::kYuyv) return 2;
  return format == PixelFormat::kRgb || format == PixelFormat::kBgr ? 3 : 1;
}

// Borrowed 8-bit pixels.
struct ImageView {
  const uint8_t* pixels = nullptr;
  ImageSize size;
  int64_t row_stride = 0;  // bytes from one row to the next
  PixelFormat format = PixelFormat::kRgb;

  // The rows in memory.
  int64_t rows() const { return format == PixelFormat::kNv12 ? size.height / 2 * 3 : size.height; }
};

using Rgb = std::array<uint8_t, 3>;

BEV_HOST_DEVICE inline Rgb YuvToRgb(int y, int u, int v) {
  // BT.601's matrix in 16-bit fixed point, scaled from 219 levels of luma and 224 of chroma to 255.
  const int luma = 76309 * (y - 16) + 32768;
  const auto level = [](int fixed) -> uint8_t {
    if (fixed < 0) return 0;
    return fixed >= 255 << 16 ? 255 : static_cast<uint8_t>(fixed >> 16);
  };
  return {level(luma + 104597 * (v - 128)), level(luma - 25675 * (u - 128) - 53279 * (v - 128)),
          level(luma + 132201 * (u - 128))};
}

// Pixels that share their chroma take it as it is, without interpolation.
BEV_HOST_DEVICE inline Rgb PixelAt(const ImageView& image, int64_t x, int64_t y) {
  const uint8_t* row = image.pixels + y * image.row_stride;
  switch (image.format) {
    case PixelFormat::kRgb:
      return {row[3 * x], row[3 * x + 1], row[3 * x + 2]};
    case PixelFormat::kBgr:
      return {row[3 * x + 2], row[3 * x + 1], row[3 * x]};
    case PixelFormat::kYuyv:
      return YuvToRgb(row[2 * x], row[x / 2 * 4 + 1], row[x / 2 * 4 + 3]);
    case PixelFormat::kNv12: {
      const uint8_t* chroma = image.pixels + (image.size.height + y / 2) * image.row_stride;
      return YuvToRgb(row[x], chroma[x / 2 * 2], chroma[x / 2 * 2 + 1]);
    }
    default:
      return {row[x], row[x], row[x]};
  }
}

// Resize to `resized`, then cut the network's input out at (left, top). The cut may reach beyond
// the resized image, and is black there.
struct ResizeCrop {
  ImageSize resized;
  int left = 0;
  int top = 0;
};

struct SourceImage {
  ImageView view;
  ResizeCrop crop;
};

// How pixels become a network's input. `mean` and `deviation` are in 0..255 and in the order of the
// planes, whatever their colours: BEVDet gives its blue plane ImageNet's constants for red.
struct Normalisation {
  bool blue_first = false;
  std::array<float, 3> mean{123.675F, 116.28F, 103.53F};
  std::array<float, 3> deviation{58.395F, 57.12F, 57.375F};
  DType dtype = DType::kFloat32;
  Layout layout = Layout::kChannelsFirst;

  BEV_HOST_DEVICE float Value(Rgb pixel, int plane) const {
    const uint8_t level = blue_first ? pixel[2 - plane] : pixel[plane];
    return (static_cast<float>(level) - mean[plane]) / deviation[plane];
  }
};

// The colour encoder's channels: mean red, green and blue in 0..1, then 1.
inline constexpr int kColourChannels = 4;

}  // namespace bevserve
