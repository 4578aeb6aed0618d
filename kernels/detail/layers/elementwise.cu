// The layers in which a thread makes one vector of the output from a few of the input.
#include <algorithm>
#include <limits>

#include "kernels/detail/layers/vectors.cuh"

namespace bevserve::layers {
namespace {

template <typename T, typename Gather>
__global__ void MapVectors(Gather gather, Maps in, Pointwise terms, Maps out) {
  const auto index = static_cast<int>(gpu::GlobalThread());
  if (index >= CountVectors<T>(out)) return;
  const Place place = PlaceOf<T>(out, index);
  Finish<T>(gather.template At<T>(in, place), terms, out, place);
}

template <typename Gather>
cudaError_t LaunchMap(Gather gather, Maps in, Pointwise terms, Maps out, cudaStream_t stream) {
  return LaunchFor(out.dtype, [&]<typename T>(T) {
    MapVectors<T><<<gpu::BlocksFor(CountVectors<T>(out)), gpu::kBlockSize, 0, stream>>>(gather, in,
                                                                                        terms, out);
  });
}

template <typename T>
__device__ Floats<T> LoadPixel(const Maps& in, Place place, int y, int x) {
  return Load<T>(in.data, IndexOf<T>(in, {place.sample, y, x, place.vector}));
}

struct SamePixel {
  template <typename T>
  __device__ Floats<T> At(const Maps& in, Place place) const {
    return LoadPixel<T>(in, place, place.y, place.x);
  }
};

// With a known size, all the loads are in flight at once. A size of 0 takes the window's.
template <int Size>
struct GreatestInWindow {
  Window window;

  template <typename T>
  __device__ Floats<T> At(const Maps& in, Place place) const {
    const int size = Size == 0 ? window.size : Size;
    Floats<T> greatest;
    greatest.fill(-std::numeric_limits<float>::infinity());
#pragma unroll
    for (int tap = 0; tap < size * size; ++tap) {
      // The window always overlaps the maps, so a clamped pixel is another of its own.
      const int y =
          min(max(place.y * window.stride - window.padding + tap / size, 0), in.height - 1);
      const int x =
          min(max(place.x * window.stride - window.padding + tap % size, 0), in.width - 1);
      const Floats<T> values = LoadPixel<T>(in, place, y, x);
#pragma unroll
      for (int i = 0; i < kLanes<T>; ++i)
        greatest[i] = values[i] > greatest[i] || isnan(values[i]) ? values[i] : greatest[i];
    }
    return greatest;
  }
};

// One axis of an upsampling: where in the input an output's pixel lies.
struct Stretch {
  Stretch(int in, int out, Interpolation mode)
      : step(mode == Interpolation::kBilinearOnCorners
                 ? static_cast<float>(in - 1) / static_cast<float>(std::max(out - 1, 1))
                 : static_cast<float>(in) / static_cast<float>(out)),
        centre(mode == Interpolation::kBilinear ? 0.5F : 0),
        last(static_cast<float>(in - 1)) {}

  __device__ float operator()(int pixel) const {
    return fminf(fmaxf(step * (static_cast<float>(pixel) + centre) - centre, 0), last);
  }

  float step;
  float centre;
  float last;
};

struct NearestPixel {
  Stretch rows;
  Stretch columns;

  template <typename T>
  __device__ Floats<T> At(const Maps& in, Place place) const {
    return LoadPixel<T>(in, place, static_cast<int>(rows(place.y)),
                        static_cast<int>(columns(place.x)));
  }
};

struct FourPixels {
  Stretch rows;
  Stretch columns;

  template <typename T>
  __device__ Floats<T> At(const Maps& in, Place place) const {
    const float y = rows(place.y);
    const float x = columns(place.x);
    const auto top = static_cast<int>(y);
    const auto left = static_cast<int>(x);
    const float down = y - static_cast<float>(top);
    const float across = x - static_cast<float>(left);
    Floats<T> sums{};
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      const int dy = corner / 2;
      const int dx = corner % 2;
      const float weight = (dy == 1 ? down : 1 - down) * (dx == 1 ? across : 1 - across);
      const Floats<T> values =
          LoadPixel<T>(in, place, min(top + dy, in.height - 1), min(left + dx, in.width - 1));
#pragma unroll
      for (int i = 0; i < kLanes<T>; ++i) sums[i] += weight * values[i];
    }
    return sums;
  }
};

template <typename T>
__global__ void Quantise(Maps in, float factor, int8_t* out) {
  struct alignas(kLanes<T>) Bytes {
    std::array<int8_t, kLanes<T>> lanes;
  };
  const auto index = static_cast<int>(gpu::GlobalThread());
  if (index >= CountVectors<T>(in)) return;
  const Floats<T> values = Load<T>(in.data, index);
  Bytes bytes{};
#pragma unroll
  for (int i = 0; i < kLanes<T>; ++i)
    bytes.lanes[i] = static_cast<int8_t>(min(max(__float2int_rn(values[i] * factor), -127), 127));
  reinterpret_cast<Bytes*>(out)[index] = bytes;
}

}  // namespace

cudaError_t QuantiseAsync(Maps in, float factor, int8_t* out, cudaStream_t stream) {
  return LaunchFor(in.dtype, [&]<typename T>(T) {
    Quantise<T>
        <<<gpu::BlocksFor(CountVectors<T>(in)), gpu::kBlockSize, 0, stream>>>(in, factor, out);
  });
}

cudaError_t PointwiseAsync(Maps in, Pointwise terms, Maps out, cudaStream_t stream) {
  return LaunchMap(SamePixel(), in, terms, out, stream);
}

cudaError_t MaxPoolAsync(Maps in, Window window, Maps out, cudaStream_t stream) {
  return window.size == 3 ? LaunchMap(GreatestInWindow<3>{window}, in, {}, out, stream)
                          : LaunchMap(GreatestInWindow<0>{window}, in, {}, out, stream);
}

cudaError_t UpsampleAsync(Maps in, Interpolation mode, Maps out, cudaStream_t stream) {
  const Stretch rows(in.height, out.height, mode);
  const Stretch columns(in.width, out.width, mode);
  return mode == Interpolation::kNearest
             ? LaunchMap(NearestPixel{rows, columns}, in, {}, out, stream)
             : LaunchMap(FourPixels{rows, columns}, in, {}, out, stream);
}

}  // namespace bevserve::layers
