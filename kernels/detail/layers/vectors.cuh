// What the layers' kernels share: each thread works on one vector of a pixel's channels.
#pragma once

#include <cuda_fp16.h>

#include <array>
#include <cstring>

#include "kernels/detail/cuda/launch.cuh"
#include "kernels/detail/layers/layers.h"

namespace bevserve::layers {

template <typename T>
inline constexpr int kLanes = kVectorBytes / sizeof(T);

template <typename T>
using Floats = std::array<float, kLanes<T>>;

template <typename T>
struct alignas(kVectorBytes) Vector {
  std::array<T, kLanes<T>> lanes;
};

// `index` counts vectors. One that is not `present` is all zeros.
__device__ inline uint4 LoadBits(const void* data, int index, bool present = true) {
  return present ? static_cast<const uint4*>(data)[index] : uint4{};
}

template <typename T>
__device__ Floats<T> Load(const void* data, int index, bool present = true) {
  const uint4 bits = LoadBits(data, index, present);
  Vector<T> vector;
  memcpy(static_cast<void*>(&vector), &bits, sizeof bits);
  Floats<T> values;
#pragma unroll
  for (int i = 0; i < kLanes<T>; ++i) values[i] = vector.lanes[i];
  return values;
}

template <typename T>
__device__ void Store(const Floats<T>& values, void* data, int index) {
  Vector<T> vector;
#pragma unroll
  for (int i = 0; i < kLanes<T>; ++i) vector.lanes[i] = values[i];
  uint4 bits;
  memcpy(&bits, &vector, sizeof bits);
  static_cast<uint4*>(data)[index] = bits;
}

// The fp32 values that go with one vector of T.
template <typename T>
__device__ Floats<T> LoadFloats(const float* data, int index) {
  constexpr int kParts = kLanes<T> / kLanes<float>;
  Floats<T> values;
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
    const Floats<float> some = Load<float>(data, index * kParts + part);
#pragma unroll
    for (int i = 0; i < kLanes<float>; ++i) values[part * kLanes<float> + i] = some[i];
  }
  return values;
}

// One vector's place in some maps.
struct Place {
  int sample = 0;
  int y = 0;
  int x = 0;
  int vector = 0;
};

template <typename T>
__host__ __device__ int VectorsInPixel(const Maps& maps) {
  return maps.channels / kLanes<T>;
}

template <typename T>
__host__ __device__ int CountVectors(const Maps& maps) {
  return maps.batch * maps.height * maps.width * VectorsInPixel<T>(maps);
}

template <typename T>
__device__ int IndexOf(const Maps& maps, Place place) {
  const int pixel = (place.sample * maps.height + place.y) * maps.width + place.x;
  return pixel * VectorsInPixel<T>(maps) + place.vector;
}

template <typename T>
__device__ Place PlaceOf(const Maps& maps, unsigned index) {
  const auto take = [&](unsigned extent) {
    const unsigned digit = index % extent;
    index /= extent;
    return static_cast<int>(digit);
  };
  const int vector = take(VectorsInPixel<T>(maps));
  const int x = take(maps.width);
  const int y = take(maps.height);
  return {static_cast<int>(index), y, x, vector};
}

__device__ inline bool IsInside(const Maps& maps, int y, int x) {
  return y >= 0 && y < maps.height && x >= 0 && x < maps.width;
}

template <size_t N>
__device__ void Activate(Activation activation, std::array<float, N>& values) {
  const auto each = [&](auto function) {
#pragma unroll
    for (float& value : values) value = function(value);
  };
  // fmaxf() and fminf() would drop a NaN.
  const auto relu = [](float x) { return x < 0 ? 0 : x; };
  const auto relu6 = [&](float x) { return x > 6 ? 6 : relu(x); };
  const auto sigmoid = [](float x) { return __fdividef(1, 1 + __expf(-x)); };
  constexpr float kSixth = 1.0F / 6;
  switch (activation) {
    case Activation::kNone:
      return;
    case Activation::kRelu:
      return each(relu);
    case Activation::kRelu6:
      return each(relu6);
    case Activation::kSigmoid:
      return each(sigmoid);
    case Activation::kHardSigmoid:
      return each([&](float x) { return relu6(x + 3) * kSixth; });
    case Activation::kSilu:
      return each([&](float x) { return x * sigmoid(x); });
    case Activation::kHardSwish:
      return each([&](float x) { return x * relu6(x + 3) * kSixth; });
    case Activation::kGelu:
      return each([](float x) { return x * normcdff(x); });
  }
}

// Applies the terms to the values for one place of `out`, and stores them there.
template <typename T>
__device__ void Finish(Floats<T> values, const Pointwise& terms, const Maps& out, Place place) {
  const auto multiply = [&](const Floats<T>& factors) {
#pragma unroll
    for (int i = 0; i < kLanes<T>; ++i) values[i] *= factors[i];
  };
  const auto add = [&](const Floats<T>& addends) {
#pragma unroll
    for (int i = 0; i < kLanes<T>; ++i) values[i] += addends[i];
  };
  const int index = IndexOf<T>(out, place);
  if (terms.scale != nullptr) multiply(LoadFloats<T>(terms.scale, place.vector));
  if (terms.shift != nullptr) add(LoadFloats<T>(terms.shift, place.vector));
  if (terms.gate != nullptr)
    multiply(Load<T>(terms.gate, place.sample * VectorsInPixel<T>(out) + place.vector));
  if (terms.residual != nullptr) add(Load<T>(terms.residual, index));
  Activate(terms.activation, values);
  Store<T>(values, out.data, index);
}

// Calls `launch` with a value of the type for `dtype`, and returns the launch's error.
template <typename Launch>
cudaError_t LaunchFor(DType dtype, Launch launch) {
  if (dtype == DType::kFloat16) {
    launch(__half());
  } else {
    launch(float());
  }
  return cudaGetLastError();
}

}  // namespace bevserve::layers
