#pragma once

#include "kernels/geometry/host_device.h"
#include "kernels/geometry/image.h"

namespace bevserve {

// Calls use(image) from a branch for each format. Once inlined, `use` sees the format as a
// constant, so a loop over pixels in it does not test the format each time round.
template <typename Use>
BEV_HOST_DEVICE void WithConstantFormat(const ImageView& image, Use use) {
  const auto as = [&](PixelFormat format) {
    return ImageView{image.pixels, image.size, image.row_stride, format, image.yuv};
  };
  switch (image.format) {
    case PixelFormat::kRgb:
      return use(as(PixelFormat::kRgb));
    case PixelFormat::kBgr:
      return use(as(PixelFormat::kBgr));
    case PixelFormat::kGrey:
      return use(as(PixelFormat::kGrey));
    case PixelFormat::kNv12:
      return use(as(PixelFormat::kNv12));
    case PixelFormat::kYuyv:
      return use(as(PixelFormat::kYuyv));
    case PixelFormat::kUyvy:
      return use(as(PixelFormat::kUyvy));
    case PixelFormat::kJpeg420:
      return use(as(PixelFormat::kJpeg420));
    case PixelFormat::kJpeg422:
      return use(as(PixelFormat::kJpeg422));
    case PixelFormat::kJpeg444:
      return use(as(PixelFormat::kJpeg444));
  }
}

}  // namespace bevserve
