#pragma once

#include <cstdint>

namespace bevserve {

struct ImageSize {
  int width = 0;
  int height = 0;

  int64_t pixels() const { return int64_t{width} * height; }
};

inline bool operator==(ImageSize a, ImageSize b) {
  return a.width == b.width && a.height == b.height;
}

enum class PixelFormat : uint8_t { kRgb, kBgr, kGrey };

constexpr int BytesPerPixel(PixelFormat format) { return format == PixelFormat::kGrey ? 1 : 3; }

// Where in a pixel channel 0 (red), 1 (green) or 2 (blue) is.
constexpr int ChannelOffset(PixelFormat format, int channel) {
  if (format == PixelFormat::kGrey) return 0;
  return format == PixelFormat::kBgr ? 2 - channel : channel;
}

// Borrowed 8-bit pixels.
struct ImageView {
  const uint8_t* pixels = nullptr;
  ImageSize size;
  int64_t row_stride = 0;  // bytes from one row to the next
  PixelFormat format = PixelFormat::kRgb;
};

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

// The colour encoder's channels: mean red, green and blue in 0..1, then 1.
inline constexpr int kColourChannels = 4;

}  // namespace bevserve
