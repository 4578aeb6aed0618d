#include "kernels/detail/planar/cpu.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <limits>
#include <vector>

#include "kernels/detail/cpu/convert.h"

namespace bevserve::cpu {
namespace {

void SoftmaxInPlace(float* values, int64_t planes, int64_t pixels) {
  const auto for_each = [&](auto visit) {
    for (int64_t plane = 0; plane < planes; ++plane) {
      for (int64_t pixel = 0; pixel < pixels; ++pixel) visit(values[plane * pixels + pixel], pixel);
    }
  };
  std::vector<float> peak(pixels, -std::numeric_limits<float>::infinity());
  std::vector<float> total(pixels);
  for_each([&](float value, int64_t pixel) { peak[pixel] = std::max(peak[pixel], value); });
  for_each([&](float& value, int64_t pixel) {
    value = std::exp(value - peak[pixel]);
    total[pixel] += value;
  });
  for_each([&](float& value, int64_t pixel) { value /= total[pixel]; });
}

template <size_t kBytes>
void CopyCamera(const std::byte* source, Strides from, PlanarShape shape, Strides to,
                std::byte* out) {
  for (int64_t pixel = 0; pixel < shape.pixels; ++pixel) {
    for (int64_t plane = 0; plane < shape.planes; ++plane) {
      std::memcpy(out + (pixel * to.pixel + plane * to.plane) * kBytes,
                  source + (pixel * from.pixel + plane * from.plane) * kBytes, kBytes);
    }
  }
}

}  // namespace

void Softmax(const void* logits, DType dtype, PlanarShape shape, float* out, ThreadPool& threads) {
  const int64_t count = int64_t{shape.planes} * shape.pixels;
  threads.ParallelFor(shape.cameras, [&](int64_t camera) {
    float* values = out + camera * count;
    ToFloat(static_cast<const std::byte*>(logits) + camera * count * SizeOf(dtype), dtype, count,
            values);
    SoftmaxInPlace(values, shape.planes, shape.pixels);
  });
}

void Extract(StridedView source, PlanarShape shape, Layout layout, void* out, ThreadPool& threads) {
  const int64_t size = SizeOf(source.dtype);
  const Strides to = StridesOf(shape, layout);
  const auto copy = source.dtype == DType::kFloat32 ? CopyCamera<4> : CopyCamera<2>;
  threads.ParallelFor(shape.cameras, [&](int64_t camera) {
    copy(static_cast<const std::byte*>(source.data) + camera * source.strides.camera * size,
         source.strides, shape, to, static_cast<std::byte*>(out) + camera * to.camera * size);
  });
}

bool AllFinite(const void* data, DType dtype, int64_t count) {
  // NaN and infinity have every bit of the exponent set.
  const auto scan = [&]<typename Bits>(Bits exponent) {
    Bits found = 0;
    for (int64_t i = 0; i < count; ++i) {
      Bits bits = 0;
      std::memcpy(&bits, static_cast<const Bits*>(data) + i, sizeof(bits));
      found |= (bits & exponent) == exponent;
    }
    return found == 0;
  };
  return dtype == DType::kFloat32 ? scan(uint32_t{0x7F800000}) : scan(uint16_t{0x7C00});
}

}  // namespace bevserve::cpu
