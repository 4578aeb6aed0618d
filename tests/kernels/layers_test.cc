// The layers' kernels against plain loops, on sizes that no tile divides. The values are small
// whole numbers, so that every sum is exact. tests/e2e/test_optimiser.py compares them with
// PyTorch.
#include "kernels/detail/layers/layers.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <random>
#include <vector>

#include "kernels/cuda/error.h"
#include "kernels/cuda/resources.h"
#include "kernels/detail/cpu/convert.h"
#include "tests/support/gpu.h"
#include "tests/support/status.h"

namespace bevserve::layers {
namespace {

// Maps on the GPU, with a copy on the host. They start out random.
class TestMaps {
 public:
  TestMaps(DType dtype, int batch, int height, int width, int channels)
      : maps_{nullptr, dtype, batch, height, width, channels},
        values_(batch * height * width * channels) {
    static std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed): to be repeatable
    for (float& value : values_) value = static_cast<float>(random() % 5) - 2;
    std::vector<std::byte> bytes(values_.size() * SizeOf(dtype));
    cpu::FromFloat(values_.data(), std::ssize(values_), dtype, bytes.data());
    MustCuda(cudaMalloc(&maps_.data, bytes.size()));
    memory_.reset(maps_.data);
    MustCuda(cudaMemcpy(maps_.data, bytes.data(), bytes.size(), cudaMemcpyHostToDevice));
  }

  Maps maps() const { return maps_; }
  float* floats() const { return static_cast<float*>(maps_.data); }

  // What it started with, or `outside`.
  float At(int sample, int y, int x, int channel, float outside = 0) const {
    if (y < 0 || y >= maps_.height || x < 0 || x >= maps_.width || channel >= maps_.channels)
      return outside;
    return values_[((sample * maps_.height + y) * maps_.width + x) * maps_.channels + channel];
  }

  void Expect(const std::function<float(int sample, int y, int x, int channel)>& value_at,
              float tolerance = 0) const {
    std::vector<std::byte> bytes(values_.size() * SizeOf(maps_.dtype));
    MustCuda(cudaMemcpy(bytes.data(), maps_.data, bytes.size(), cudaMemcpyDeviceToHost));
    std::vector<float> found(values_.size());
    cpu::ToFloat(bytes.data(), maps_.dtype, std::ssize(found), found.data());
    for (int i = 0; i < std::ssize(found); ++i) {
      const int pixel = i / maps_.channels;
      ASSERT_NEAR(found[i],
                  value_at(pixel / maps_.width / maps_.height, pixel / maps_.width % maps_.height,
                           pixel % maps_.width, i % maps_.channels),
                  tolerance)
          << "value " << i;
    }
  }

 private:
  Maps maps_;
  std::vector<float> values_;
  gpu::Owned<void*, cudaFree> memory_;
};

class CudaLayersTest : public testing::TestWithParam<DType> {
 protected:
  void SetUp() override { SKIP_WITHOUT_GPU(); }
  static TestMaps Make(int batch, int height, int width, int channels) {
    return {GetParam(), batch, height, width, channels};
  }
  static TestMaps ForEachChannel(int channels) { return {DType::kFloat32, 1, 1, 1, channels}; }
};
INSTANTIATE_TEST_SUITE_P(, CudaLayersTest, testing::Values(DType::kFloat16, DType::kFloat32));

TEST_P(CudaLayersTest, Pointwise) {
  const TestMaps in = Make(3, 5, 7, 24);
  const TestMaps residual = Make(3, 5, 7, 24);
  const TestMaps gate = Make(3, 1, 1, 24);
  const TestMaps scale = ForEachChannel(24);
  const TestMaps shift = ForEachChannel(24);
  const Pointwise terms{scale.floats(), shift.floats(), gate.maps().data, residual.maps().data,
                        Activation::kRelu6};
  MustCuda(PointwiseAsync(in.maps(), terms, in.maps(), nullptr));
  in.Expect([&](int n, int y, int x, int c) {
    const float normalised = in.At(n, y, x, c) * scale.At(0, 0, 0, c) + shift.At(0, 0, 0, c);
    return std::clamp(normalised * gate.At(n, 0, 0, c) + residual.At(n, y, x, c), 0.0F, 6.0F);
  });
}

TEST_P(CudaLayersTest, MaxPoolAndUpsample) {
  const TestMaps in = Make(2, 9, 13, 8);
  const TestMaps pooled = Make(2, 5, 7, 8);
  MustCuda(MaxPoolAsync(in.maps(), {3, 2, 1}, pooled.maps(), nullptr));
  pooled.Expect([&](int n, int y, int x, int c) {
    float greatest = -9;
    for (int tap = 0; tap < 9; ++tap)
      greatest = std::max(greatest, in.At(n, 2 * y + tap / 3 - 1, 2 * x + tap % 3 - 1, c, -9));
    return greatest;
  });
  const TestMaps between = Make(2, 17, 13, 8);
  MustCuda(UpsampleAsync(in.maps(), Interpolation::kBilinearOnCorners, between.maps(), nullptr));
  between.Expect([&](int n, int y, int x, int c) {
    return (in.At(n, y / 2, x, c) + in.At(n, (y + 1) / 2, x, c)) / 2;
  });
}

TEST_P(CudaLayersTest, MeansOfFewPixelsAndOfMany) {
  for (const int height : {3, 97}) {
    const TestMaps in = Make(2, height, 31, 72);
    const TestMaps scratch(DType::kFloat32, 2, 1, PartsOfMean(height * 31), 72);
    const TestMaps out = Make(2, 1, 1, 72);
    MustCuda(MeanAsync(in.maps(), scratch.floats(), out.maps(), nullptr));
    out.Expect(
        [&](int n, int /*y*/, int /*x*/, int c) {
          float sum = 0;
          for (int pixel = 0; pixel < height * 31; ++pixel)
            sum += in.At(n, pixel / 31, pixel % 31, c);
          return sum / static_cast<float>(height * 31);
        },
        2e-4F);
  }
}

TEST_P(CudaLayersTest, Dense) {
  const TestMaps in = Make(3, 1, 1, 328);
  const TestMaps weights = Make(24, 1, 1, 328);
  const TestMaps out = Make(3, 1, 1, 24);
  MustCuda(DenseAsync(in.maps(), weights.maps().data, {}, out.maps(), nullptr));
  out.Expect([&](int n, int /*y*/, int /*x*/, int k) {
    float sum = 0;
    for (int c = 0; c < 328; ++c) sum += in.At(n, 0, 0, c) * weights.At(k, 0, 0, c);
    return sum;
  });
}

TEST_P(CudaLayersTest, Depthwise) {
  const TestMaps in = Make(2, 9, 13, 24);
  for (const Window window :
       {Window{3, 1, 1}, {3, 2, 1}, {5, 1, 2}, {5, 2, 2}, {7, 1, 3}, {7, 2, 3}}) {
    const TestMaps weights = Make(1, window.size, window.size, 24);
    const TestMaps out = Make(2, 8 / window.stride + 1, 12 / window.stride + 1, 24);
    MustCuda(DepthwiseAsync(in.maps(), weights.maps().data, window, {}, out.maps(), nullptr));
    out.Expect([&](int n, int y, int x, int c) {
      const auto [size, stride, padding] = window;
      float sum = 0;
      for (int tap = 0; tap < size * size; ++tap) {
        sum += weights.At(0, tap / size, tap % size, c) *
               in.At(n, y * stride - padding + tap / size, x * stride - padding + tap % size, c);
      }
      return sum;
    });
  }
}

TEST_P(CudaLayersTest, NarrowConvolution) {
  constexpr int kInputs = 88;  // in each of three groups
  const TestMaps in = Make(2, 19, 21, 3 * kInputs);
  const TestMaps weights = Make(3 * kNarrowOutputs, 3, 3, kInputs);
  const TestMaps bias = ForEachChannel(3 * kNarrowOutputs);
  const TestMaps out = Make(2, 19, 21, 3 * kNarrowOutputs);
  MustCuda(
      NarrowConvolutionAsync(in.maps(), weights.maps().data, bias.floats(), out.maps(), nullptr));
  out.Expect([&](int n, int y, int x, int k) {
    float sum = bias.At(0, 0, 0, k);
    for (int i = 0; i < 9 * kInputs; ++i) {
      sum += weights.At(k, i % 3, i / 3 % 3, i / 9) *
             in.At(n, y + i % 3 - 1, x + i / 3 % 3 - 1, k / kNarrowOutputs * kInputs + i / 9);
    }
    return sum;
  });
}

// Its values, in int8.
TestMaps Quantised(const TestMaps& values) {
  const Maps maps = values.maps();
  TestMaps room(DType::kFloat16, maps.batch, maps.height, maps.width, maps.channels);
  MustCuda(QuantiseAsync(maps, 1, static_cast<int8_t*>(room.maps().data), nullptr));
  return room;
}

Int8Maps AsInt8(const TestMaps& room) { return {room.maps(), true}; }

// Few filters take the narrow tile, and many the square one.
TEST_P(CudaLayersTest, Int8ConvolutionSlidesUnevenly) {
  constexpr int kInputs = 48;
  for (const auto& [filters, height] : {std::pair(80, 5), std::pair(1040, 41)}) {
    const TestMaps in = Make(2, 2 * height, 21, kInputs);
    const TestMaps weights = Make(filters, 3, 2, kInputs);
    const TestMaps residual = Make(2, height, 21, filters);
    const TestMaps out = Make(2, height, 21, filters);
    const TestMaps scale = ForEachChannel(filters);
    const TestMaps bias = ForEachChannel(filters);
    const TestMaps in8 = Quantised(in);
    const TestMaps weights8 = Quantised(weights);
    MustCuda(Int8ConvolutionAsync({AsInt8(in8),
                                   static_cast<const int8_t*>(weights8.maps().data),
                                   {3, 2},
                                   {2, 1},
                                   {1, 1},
                                   {1, 2},
                                   scale.floats(),
                                   bias.floats(),
                                   {residual.maps(), false},
                                   3,
                                   true,
                                   {out.maps(), false}},
                                  nullptr));
    out.Expect([&](int n, int y, int x, int k) {
      float sum = 0;
      for (int i = 0; i < 6 * kInputs; ++i) {
        sum += weights.At(k, i % 3, i / 3 % 2, i / 6) *
               in.At(n, 2 * y + i % 3 - 1, x + i / 3 % 2 * 2 - 1, i / 6);
      }
      return std::max(
          sum * scale.At(0, 0, 0, k) + bias.At(0, 0, 0, k) + 3 * residual.At(n, y, x, k), 0.0F);
    });
  }
}

TEST_P(CudaLayersTest, Int8ConvolutionRoundsAndClamps) {
  constexpr int kChannels = 64;
  const TestMaps in = Make(1, 1, 150, kChannels);
  const TestMaps weights = Make(kChannels, 1, 1, kChannels);
  const TestMaps terms = ForEachChannel(kChannels);
  const TestMaps in8 = Quantised(in);
  const TestMaps weights8 = Quantised(weights);
  const TestMaps out8 = Quantised(in);
  for (const bool has_relu : {false, true}) {
    MustCuda(Int8ConvolutionAsync({.in = AsInt8(in8),
                                   .weights = static_cast<const int8_t*>(weights8.maps().data),
                                   .scale = terms.floats(),
                                   .bias = terms.floats(),
                                   .residual = AsInt8(in8),
                                   .residual_scale = 50.7F,
                                   .has_relu = has_relu,
                                   .out = AsInt8(out8)},
                                  nullptr));
    std::vector<int8_t> found(size_t{150} * kChannels);
    MustCuda(cudaMemcpy(found.data(), out8.maps().data, found.size(), cudaMemcpyDeviceToHost));
    for (int i = 0; i < std::ssize(found); ++i) {
      const auto [x, k] = std::div(i, kChannels);
      float sum = 1;
      for (int c = 0; c < kChannels; ++c) sum += weights.At(k, 0, 0, c) * in.At(0, 0, x, c);
      const float value = sum * terms.At(0, 0, 0, k) + 50.7F * in.At(0, 0, x, k);
      ASSERT_EQ(found[i], std::clamp<float>(std::round(value), has_relu ? 0 : -127, 127)) << i;
    }
  }
}

TEST_P(CudaLayersTest, LayoutsChangeBothWays) {
  const TestMaps in = Make(2, 9, 13, 5);
  const TestMaps planar = Make(2, 5, 9, 13);
  const PlanarCopy copy{{in.maps().data, GetParam(), {2, 5, 9, 13}, {585, 1, 65, 5}},
                        planar.maps().data};
  MustCuda(CopyToPlanarAsync(std::vector(70, copy), nullptr));
  planar.Expect([&](int n, int c, int y, int x) { return in.At(n, y, x, c); });
  const StridedMaps copied{copy.to, GetParam(), {2, 5, 9, 13}, {585, 117, 13, 1}};
  for (const StridedMaps& source : {copy.from, copied}) {
    const TestMaps packed = Make(2, 7, 8, 24);
    MustCuda(RepackAsync(source, 2, 3, packed.maps(), nullptr));
    packed.Expect([&](int n, int y, int x, int c) {
      return in.At(n, 2 * y + c / 2 % 2 - 3, 2 * x + c % 2 - 3, c / 4);
    });
  }
}

TEST_P(CudaLayersTest, QuantiseRoundsAndClamps) {
  const TestMaps in = Make(1, 1, 1, 4008);
  const TestMaps room(DType::kFloat32, 1, 1, 1, 1002);
  MustCuda(QuantiseAsync(in.maps(), 70.6F, static_cast<int8_t*>(room.maps().data), nullptr));
  std::vector<int8_t> found(4008);
  MustCuda(cudaMemcpy(found.data(), room.maps().data, found.size(), cudaMemcpyDeviceToHost));
  for (int c = 0; c < 4008; ++c)
    ASSERT_EQ(found[c], std::clamp(71 * static_cast<int>(in.At(0, 0, 0, c)), -127, 127));
}

}  // namespace
}  // namespace bevserve::layers
