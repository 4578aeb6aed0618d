#pragma once

#include <algorithm>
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

// NV12, YUYV and UYVY need an even width. NV12 also needs an even height: its rows of luma are
// followed by half as many of interleaved U and V, at the same stride.
//
// The JPEG formats are a JPEG file's own full-range Y, Cb and Cr planes, of any size, laid out as
// PlanesOf() says. They need an even stride.
enum class PixelFormat : uint8_t {
  kRgb,
  kBgr,
  kGrey,
  kNv12,
  kYuyv,
  kJpeg420,
  kJpeg422,
  kJpeg444,
  kUyvy
};

// The formats that a YuvCoding applies to.
constexpr bool IsRawYuv(PixelFormat format) {
  return format == PixelFormat::kNv12 || format == PixelFormat::kYuyv ||
         format == PixelFormat::kUyvy;
}

// What a camera's Y, U and V stand for.
struct YuvCoding {
  bool is_bt709 = false;       // or else BT.601
  bool is_full_range = false;  // or else luma runs from 16 to 235, and chroma from 16 to 240
};

constexpr bool IsJpegPlanes(PixelFormat format) {
  return format == PixelFormat::kJpeg420 || format == PixelFormat::kJpeg422 ||
         format == PixelFormat::kJpeg444;
}

// Along a row of the first plane.
constexpr int BytesPerPixel(PixelFormat format) {
  if (format == PixelFormat::kYuyv || format == PixelFormat::kUyvy) return 2;
  return format == PixelFormat::kRgb || format == PixelFormat::kBgr ? 3 : 1;
}

// Borrowed 8-bit pixels.
struct ImageView {
  const uint8_t* pixels = nullptr;
  ImageSize size;
  int64_t row_stride = 0;  // bytes from one row to the next
  PixelFormat format = PixelFormat::kRgb;
  YuvCoding yuv{};

  // The memory of all planes, in rows of `row_stride` bytes.
  int64_t rows() const;
  int64_t bytes() const { return rows() * row_stride; }
};

struct Plane {
  int64_t offset = 0;  // bytes from ImageView::pixels
  int64_t row_stride = 0;
  int rows = 0;  // in memory, with any padding
};

// A plane that the format lacks has no rows. JPEG planes are padded to 16 rows of luma, since
// decoders write whole MCUs (minimum coded units).
BEV_HOST_DEVICE inline std::array<Plane, 3> PlanesOf(const ImageView& image) {
  const int height = image.size.height;
  const int64_t stride = image.row_stride;
  if (image.format == PixelFormat::kNv12) {
    return {{{0, stride, height}, {height * stride, stride, height / 2}, {}}};
  }
  if (!IsJpegPlanes(image.format)) return {{{0, stride, height}, {}, {}}};
  const int rows = (height + 15) / 16 * 16;
  const int chroma_rows = image.format == PixelFormat::kJpeg420 ? rows / 2 : rows;
  const int64_t chroma_stride = image.format == PixelFormat::kJpeg444 ? stride : stride / 2;
  return {{{0, stride, rows},
           {rows * stride, chroma_stride, chroma_rows},
           {rows * stride + chroma_rows * chroma_stride, chroma_stride, chroma_rows}}};
}

inline int64_t ImageView::rows() const {
  const std::array<Plane, 3> planes = PlanesOf(*this);
  // Two chroma planes of half the stride take the room of one.
  return planes[0].rows + planes[1].rows + (format == PixelFormat::kJpeg444 ? planes[2].rows : 0);
}

// A layout, with null pixels, that both libjpeg and nvJPEG can decode into. Each plane's offset and
// stride is a multiple of 16.
inline ImageView DecodedView(ImageSize size, PixelFormat format) {
  const int64_t alignment = IsJpegPlanes(format) ? 32 : 16;
  const int64_t row = int64_t{size.width} * BytesPerPixel(format);
  return {nullptr, size, (row + alignment - 1) / alignment * alignment, format};
}

// No DecodedView() of this size has more bytes.
inline int64_t MostDecodedBytes(ImageSize size) {
  return DecodedView(size, PixelFormat::kJpeg444).bytes();
}

using Rgb = std::array<uint8_t, 3>;

// The map from YUV to RGB, in 16-bit fixed point.
struct YuvMatrix {
  int black;  // the luma of black
  int luma;
  int v_to_red;
  int u_to_green;
  int v_to_green;
  int u_to_blue;

  // `red` and `blue` are a standard's weights of those colours in luma.
  static constexpr YuvMatrix From(double red, double blue, bool is_full_range) {
    // NOLINTNEXTLINE(bugprone-incorrect-roundings): all are positive, and lround is not constexpr
    const auto fixed = [](double value) { return static_cast<int>(value * 65536 + 0.5); };
    const double chroma = is_full_range ? 2 : 2 * 255.0 / 224;
    const double green = 1 - red - blue;
    return {is_full_range ? 0 : 16,
            fixed(is_full_range ? 1 : 255.0 / 219),
            fixed(chroma * (1 - red)),
            -fixed(chroma * (1 - blue) * blue / green),
            -fixed(chroma * (1 - red) * red / green),
            fixed(chroma * (1 - blue))};
  }

  template <bool kIsFullRange>
  static constexpr YuvMatrix For(bool is_bt709) {
    constexpr YuvMatrix kBt601 = From(0.299, 0.114, kIsFullRange);
    constexpr YuvMatrix kBt709 = From(0.2126, 0.0722, kIsFullRange);
    return is_bt709 ? YuvMatrix(kBt709) : YuvMatrix(kBt601);
  }
  static constexpr YuvMatrix For(YuvCoding coding) {
    return coding.is_full_range ? For<true>(coding.is_bt709) : For<false>(coding.is_bt709);
  }

  // The result is not yet clamped to 0..255.
  constexpr std::array<int, 3> Apply(int y, int u, int v) const {
    const int grey = luma * (y - black) + 32768;
    return {(grey + v_to_red * (v - 128)) >> 16,
            (grey + u_to_green * (u - 128) + v_to_green * (v - 128)) >> 16,
            (grey + u_to_blue * (u - 128)) >> 16};
  }
};

BEV_HOST_DEVICE inline Rgb ClampedRgb(const std::array<int, 3>& colour) {
  const auto level = [](int value) {
    return static_cast<uint8_t>(std::min(std::max(value, 0), 255));
  };
  return {level(colour[0]), level(colour[1]), level(colour[2])};
}

BEV_HOST_DEVICE inline Rgb YuvToRgb(int y, int u, int v, YuvCoding coding = {}) {
  return ClampedRgb(YuvMatrix::For(coding).Apply(y, u, v));
}

// JFIF's matrix in 16-bit fixed point, as libjpeg rounds it. Chroma is in -128..127 here, and the
// result is not yet clamped to 0..255.
BEV_HOST_DEVICE inline std::array<int, 3> JpegColour(int y, int cb, int cr) {
  const int luma = y * 65536 + 32768;
  return {(luma + 91881 * cr) >> 16, (luma - 22554 * cb - 46802 * cr) >> 16,
          (luma + 116130 * cb) >> 16};
}

// libjpeg's "fancy upsampling" of chroma: along each halved axis, a pixel takes 3/4 of the nearer
// sample and 1/4 of the further one, and the sample at an edge is repeated.
struct ChromaUpsampling {
  // The further sample for pixel `i` of an axis of `pixels`. The nearer one is i / 2.
  BEV_HOST_DEVICE static int Further(int i, int pixels) {
    return std::min(std::max(i / 2 + (i % 2 == 0 ? -1 : 1), 0), (pixels - 1) / 2);
  }
  // What is added to the sum, in sixteenths, before it is rounded down.
  static constexpr int Bias(PixelFormat format, bool odd_column) {
    if (format == PixelFormat::kJpeg420) return odd_column ? 7 : 8;
    return odd_column ? 8 : 4;
  }
  // A narrower image takes the nearer sample as it is.
  static constexpr int kLeastWidth = 5;
};

// The Cb or Cr of a pixel in JPEG planes.
BEV_HOST_DEVICE inline int JpegChromaAt(const ImageView& image, const Plane& plane, int x, int y) {
  const auto at = [&](int column, int row) -> int {
    return image.pixels[plane.offset + row * plane.row_stride + column];
  };
  if (image.format == PixelFormat::kJpeg444) return at(x, y);
  const bool half_height = image.format == PixelFormat::kJpeg420;
  const int near_row = half_height ? y / 2 : y;
  if (image.size.width < ChromaUpsampling::kLeastWidth) return at(x / 2, near_row);
  const int far_row = half_height ? ChromaUpsampling::Further(y, image.size.height) : y;
  const auto blend = [&](int column) { return 3 * at(column, near_row) + at(column, far_row); };
  return (3 * blend(x / 2) + blend(ChromaUpsampling::Further(x, image.size.width)) +
          ChromaUpsampling::Bias(image.format, x % 2 != 0)) >>
         4;
}

BEV_HOST_DEVICE inline Rgb JpegPixelAt(const ImageView& image, int x, int y) {
  const std::array<Plane, 3> planes = PlanesOf(image);
  return ClampedRgb(JpegColour(image.pixels[y * image.row_stride + x],
                               JpegChromaAt(image, planes[1], x, y) - 128,
                               JpegChromaAt(image, planes[2], x, y) - 128));
}

// JPEG planes give the RGB that libjpeg-turbo decodes by default. In raw YUV, pixels that
// share their chroma take it as it is, without interpolation.
BEV_HOST_DEVICE inline Rgb PixelAt(const ImageView& image, int64_t x, int64_t y) {
  const uint8_t* row = image.pixels + y * image.row_stride;
  switch (image.format) {
    case PixelFormat::kRgb:
      return {row[3 * x], row[3 * x + 1], row[3 * x + 2]};
    case PixelFormat::kBgr:
      return {row[3 * x + 2], row[3 * x + 1], row[3 * x]};
    case PixelFormat::kYuyv:
      return YuvToRgb(row[2 * x], row[x / 2 * 4 + 1], row[x / 2 * 4 + 3], image.yuv);
    case PixelFormat::kUyvy:
      return YuvToRgb(row[2 * x + 1], row[x / 2 * 4], row[x / 2 * 4 + 2], image.yuv);
    case PixelFormat::kNv12: {
      const uint8_t* chroma = image.pixels + (image.size.height + y / 2) * image.row_stride;
      return YuvToRgb(row[x], chroma[x / 2 * 2], chroma[x / 2 * 2 + 1], image.yuv);
    }
    case PixelFormat::kJpeg420:
    case PixelFormat::kJpeg422:
    case PixelFormat::kJpeg444:
      return JpegPixelAt(image, static_cast<int>(x), static_cast<int>(y));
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
