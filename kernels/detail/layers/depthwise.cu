#include "kernels/detail/layers/vectors.cuh"

namespace bevserve::layers {
namespace {

struct DepthwiseTuning {
  // A thread makes this many neighbours in a row, which share most of their loads.
  static constexpr int kRun = 4;
  // Small blocks spread a small map over more multiprocessors.
  static constexpr int kThreads = 128;
};

// `runs` is like `out`, with a column for each run of pixels.
template <typename T, int Size, int Stride>
__global__ void Depthwise(Maps in, const void* weights, int padding, Pointwise then, Maps out,
                          Maps runs) {
  constexpr int kRun = DepthwiseTuning::kRun;
  constexpr int kUnrolledRows = Size == 3 ? Size : 1;  // more would take too many registers
  const auto index = static_cast<int>(gpu::GlobalThread());
  if (index >= CountVectors<T>(runs)) return;
  Place place = PlaceOf<T>(runs, index);
  place.x *= kRun;

  std::array<Floats<T>, kRun> sums{};
#pragma unroll kUnrolledRows
  for (int dy = 0; dy < Size; ++dy) {
    const int y = place.y * Stride - padding + dy;
    std::array<Floats<T>, Size> taps;
#pragma unroll
    for (int dx = 0; dx < Size; ++dx)
      taps[dx] = Load<T>(weights, (dy * Size + dx) * VectorsInPixel<T>(in) + place.vector);
#pragma unroll
    for (int column = 0; column < (kRun - 1) * Stride + Size; ++column) {
      const int x = place.x * Stride - padding + column;
      const Floats<T> values =
          Load<T>(in.data, IndexOf<T>(in, {place.sample, y, x, place.vector}), IsInside(in, y, x));
#pragma unroll
      for (int pixel = 0; pixel < kRun; ++pixel) {
        const int dx = column - pixel * Stride;
        if (dx < 0 || dx >= Size) continue;
#pragma unroll
        for (int i = 0; i < kLanes<T>; ++i) sums[pixel][i] += taps[dx][i] * values[i];
      }
    }
  }
#pragma unroll
  for (int pixel = 0; pixel < kRun; ++pixel, ++place.x) {
    if (place.x < out.width) Finish<T>(sums[pixel], then, out, place);
  }
}

template <typename T, int Size>
auto* DepthwiseOfSize(int stride) {
  return stride == 1 ? Depthwise<T, Size, 1> : Depthwise<T, Size, 2>;
}

}  // namespace

bool HasDepthwiseKernel(Window window) {
  return (window.size == 3 || window.size == 5 || window.size == 7) && window.stride <= 2;
}

cudaError_t DepthwiseAsync(Maps in, const void* weights, Window window, Pointwise then, Maps out,
                           cudaStream_t stream) {
  if (!HasDepthwiseKernel(window)) return cudaErrorInvalidValue;
  Maps runs = out;
  runs.width = gpu::CeilDiv(out.width, DepthwiseTuning::kRun);
  return LaunchFor(out.dtype, [&]<typename T>(T) {
    auto* const kernel = window.size == 3   ? DepthwiseOfSize<T, 3>(window.stride)
                         : window.size == 5 ? DepthwiseOfSize<T, 5>(window.stride)
                                            : DepthwiseOfSize<T, 7>(window.stride);
    constexpr int kThreads = DepthwiseTuning::kThreads;
    kernel<<<gpu::CeilDiv(CountVectors<T>(runs), kThreads), kThreads, 0, stream>>>(
        in, weights, window.padding, then, out, runs);
  });
}

}  // namespace bevserve::layers
