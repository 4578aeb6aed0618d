// Converts eight neighbouring pixels of a row to planar RGB. The result is always PixelAt()'s, but
// the formats that decoders write take wide loads and share work between the pixels.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/detail/image/packed_bytes.h"
#include "kernels/geometry/image.h"

namespace bevserve::gpu {

inline constexpr int kGroupWords = 2;
inline constexpr int kGroupPixels = kGroupWords * kWordBytes;

// [channel][word]
using PixelGroup = std::array<std::array<uint32_t, kGroupWords>, 3>;
// Cb or Cr for each pixel of a group, in -128..127.
using GroupChroma = std::array<int, kGroupPixels>;

// For any format and alignment. Repeats the row's last pixel beyond its end.
BEV_ALWAYS_INLINE BEV_HOST_DEVICE inline PixelGroup ConvertEachPixel(const ImageView& image, int x,
                                                                     int y) {
  std::array<uint64_t, 3> channels{};
  const auto add = [&](int i) BEV_ALWAYS_INLINE {
    const Rgb pixel = PixelAt(image, std::min(x + i, image.size.width - 1), y);
    BEV_UNROLL
    for (int c = 0; c < 3; ++c) channels[c] |= uint64_t{pixel[c]} << 8 * i;
  };
  if (IsJpegPlanes(image.format)) {  // NOLINT(bugprone-branch-clone): the pragmas differ
    // A decoder's planes come here only at the end of a row. Unrolled, this would halve the
    // kernel's occupancy.
    BEV_NO_UNROLL
    for (int i = 0; i < kGroupPixels; ++i) add(i);
  } else {
    BEV_UNROLL
    for (int i = 0; i < kGroupPixels; ++i) add(i);
  }
  return {WordsOf(channels[0]), WordsOf(channels[1]), WordsOf(channels[2])};
}

// Separates the channels of packed three-byte pixels.
BEV_ALWAYS_INLINE BEV_HOST_DEVICE inline PixelGroup Deinterleave(const uint8_t* pixels) {
  const std::array<uint32_t, 2> a = LoadTwoWords(pixels);
  const std::array<uint32_t, 2> b = LoadTwoWords(pixels + kGroupPixels);
  const std::array<uint32_t, 2> c = LoadTwoWords(pixels + 2 * kGroupPixels);
  const auto channel = [&](uint32_t from_two_words, uint32_t from_third) {
    return std::array{PickBytes(PickBytes(a[0], a[1], from_two_words), b[0], from_third),
                      PickBytes(PickBytes(b[1], c[0], from_two_words), c[1], from_third)};
  };
  // Of three words, the channels are bytes 0 3 6 9, bytes 1 4 7 10, and bytes 2 5 8 11.
  return {channel(0x0630, 0x5210), channel(0x0741, 0x6210), channel(0x0052, 0x7410)};
}

BEV_ALWAYS_INLINE BEV_HOST_DEVICE inline GroupChroma LoadFullChroma(const uint8_t* samples) {
  const std::array<uint32_t, 2> words = LoadTwoWords(samples);
  GroupChroma chroma{};
  BEV_UNROLL
  for (int i = 0; i < kGroupPixels; ++i)
    chroma[i] = ByteOf(words[i / kWordBytes], i % kWordBytes) - 128;
  return chroma;
}

// ChromaUpsampling as one dot product a pixel. The group has four samples of its own in each of the
// nearer and the further row, and uses one more on either side.
BEV_ALWAYS_INLINE BEV_HOST_DEVICE inline GroupChroma UpsampleChroma(const ImageView& image,
                                                                    const Plane& plane, int x,
                                                                    int y) {
  const bool half_height = image.format == PixelFormat::kJpeg420;
  const uint8_t* samples = image.pixels + plane.offset;
  const uint8_t* near = samples + (half_height ? y / 2 : y) * plane.row_stride;
  const uint8_t* far =
      half_height ? samples + ChromaUpsampling::Further(y, image.size.height) * plane.row_stride
                  : near;
  const auto column = [&](int i) { return PickBytes(near[i], far[i], 0x0040); };
  const int own = x / 2;
  const uint32_t own_near = LoadWord(near + own);
  const uint32_t own_far = LoadWord(far + own);
  const uint32_t before = column(std::max(own - 1, 0));
  const uint32_t after = column(std::min(own + kWordBytes, (image.size.width - 1) / 2));
  const uint32_t first = PickBytes(own_near, own_far, 0x5140);
  const uint32_t last = PickBytes(own_near, own_far, 0x7362);
  // Each holds two neighbouring columns, as near, far, near, far.
  const std::array<uint32_t, 5> pairs{PickBytes(before, first, 0x5410), first,
                                      PickBytes(first, last, 0x5432), last,
                                      PickBytes(last, after, 0x5432)};
  GroupChroma chroma{};
  BEV_UNROLL
  for (int i = 0; i < kGroupPixels; ++i) {
    const bool odd = i % 2 != 0;
    const uint32_t sixteenths = odd ? WordOf(9, 3, 3, 1) : WordOf(3, 1, 9, 3);
    const int bias = ChromaUpsampling::Bias(image.format, odd) - 128 * 16;
    chroma[i] = DotBytes(pairs[(i + 1) / 2], sixteenths, bias) >> 4;
  }
  return chroma;
}

// `colour` gives the red, green and blue, not yet clamped, of one pixel of one word.
template <typename Colour>
BEV_ALWAYS_INLINE BEV_HOST_DEVICE inline PixelGroup PackColours(Colour colour) {
  PixelGroup group{};
  BEV_UNROLL
  for (int word = 0; word < kGroupWords; ++word) {
    const std::array<std::array<int, 3>, kWordBytes> rgb{colour(word, 0), colour(word, 1),
                                                         colour(word, 2), colour(word, 3)};
    BEV_UNROLL
    for (int c = 0; c < 3; ++c)
      group[c][word] = PackClamped(rgb[0][c], rgb[1][c], rgb[2][c], rgb[3][c]);
  }
  return group;
}

BEV_ALWAYS_INLINE BEV_HOST_DEVICE inline PixelGroup ConvertJpegPlanes(const ImageView& image, int x,
                                                                      int y) {
  const std::array<Plane, 3> planes = PlanesOf(image);
  const auto chroma = [&](const Plane& plane) BEV_ALWAYS_INLINE {
    return image.format == PixelFormat::kJpeg444
               ? LoadFullChroma(image.pixels + plane.offset + y * plane.row_stride + x)
               : UpsampleChroma(image, plane, x, y);
  };
  const std::array<uint32_t, 2> luma = LoadTwoWords(image.pixels + y * image.row_stride + x);
  const GroupChroma cb = chroma(planes[1]);
  const GroupChroma cr = chroma(planes[2]);
  return PackColours([&](int word, int i) BEV_ALWAYS_INLINE {
    return JpegColour(ByteOf(luma[word], i), cb[word * kWordBytes + i], cr[word * kWordBytes + i]);
  });
}

BEV_ALWAYS_INLINE BEV_HOST_DEVICE inline PixelGroup ConvertNv12(const ImageView& image, int x,
                                                                int y) {
  const uint8_t* column = image.pixels + x;
  const std::array<uint32_t, 2> luma = LoadTwoWords(column + y * image.row_stride);
  const std::array<uint32_t, 2> chroma =
      LoadTwoWords(column + (image.size.height + y / 2) * image.row_stride);
  const YuvMatrix matrix = YuvMatrix::For(image.yuv);
  return PackColours([&](int word, int i) BEV_ALWAYS_INLINE {
    return matrix.Apply(ByteOf(luma[word], i), ByteOf(chroma[word], i & 2),
                        ByteOf(chroma[word], i | 1));
  });
}

// `x` is a multiple of kGroupPixels, and inside the image. Reads no padding.
BEV_ALWAYS_INLINE BEV_HOST_DEVICE inline PixelGroup ConvertGroup(const ImageView& image, int x,
                                                                 int y) {
  static_assert(kGroupPixels >= ChromaUpsampling::kLeastWidth);
  const bool aligned =
      (reinterpret_cast<uintptr_t>(image.pixels) | image.row_stride) % kGroupPixels == 0;
  if (aligned && x + kGroupPixels <= image.size.width) {
    if (IsJpegPlanes(image.format)) return ConvertJpegPlanes(image, x, y);
    if (image.format == PixelFormat::kNv12) return ConvertNv12(image, x, y);
    if (BytesPerPixel(image.format) == 3) {
      const PixelGroup group = Deinterleave(image.pixels + y * image.row_stride + 3 * x);
      return image.format == PixelFormat::kRgb ? group : PixelGroup{group[2], group[1], group[0]};
    }
  }
  return ConvertEachPixel(image, x, y);
}

}  // namespace bevserve::gpu
