#include "kernels/cpu/planar.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <limits>
#include <vector>

#include "kernels/cpu/convert.h"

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
void Transpose(const std::byte* source, int64_t planes, int64_t pixels, std::byte* out) {
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    for (int64_t plane = 0; plane < planes; ++plane) {
      std::memcpy(out + (pixel * planes + plane) * kBytes,
                  source + (plane * pixels + pixel) * kBytes, kBytes);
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

void ToChannelsLast(const void* source, DType dtype, PlanarShape shape, void* out,
                    ThreadPool& threads) {
  const int64_t bytes = int64_t{shape.planes} * shape.pixels * SizeOf(dtype);
  const auto transpose = dtype == DType::kFloat32 ? Transpose<4> : Transpose<2>;
  threads.ParallelFor(shape.cameras, [&](int64_t camera) {
    transpose(static_cast<const std::byte*>(source) + camera * bytes, shape.planes, shape.pixels,
              static_cast<std::byte*>(out) + camera * bytes);
  });
}

}  // namespace bevserve::cpu
