// An implicit GEMM: a row of one matrix is the window of an output pixel, and a row of the other a
// filter. A block gathers tiles of both into a ring in shared memory, ahead of the tensor cores.
//
// cuDNN's int8 engines are compiled at run time for each shape, which takes minutes for a network.
#include <cuda_fp16.h>
#include <cuda_pipeline_primitives.h>

#include <algorithm>
#include <bit>
#include <cuda/cmath>

#include "kernels/detail/layers/int8_products.cuh"
#include "kernels/detail/layers/vectors.cuh"

namespace bevserve::layers {
namespace int8 {
namespace {

constexpr int kWarpgroups = 2;  // of four warps, one below another
constexpr int kThreads = kWarpgroups * 4 * gpu::kWarpSize;
constexpr int kRowsAtOnce = kThreads / kRowVectors;  // that the threads copy
constexpr int kRun = 16;                             // neighbouring channels that a thread stores

constexpr int kTilePixels = kWarpgroups * kBlockSide;

// A warpgroup has kAcross blocks of sums. Any GPU since Ampere gives a block the 96 KiB of the
// larger ring.
template <int kAcrossCount, int kStageCount, int kResidentCount>
struct Tile {
  static constexpr int kAcross = kAcrossCount;
  static constexpr int kStages = kStageCount;
  static constexpr int kResidentBlocks = kResidentCount;
  static constexpr int kFilters = kAcross * kBlockSide;
  static constexpr int kStageBytes = (kTilePixels + kFilters) * kRowBytes;
};

using NarrowTile = Tile<1, 3, 3>;
using SquareTile = Tile<2, 3, 2>;
// Fewer would leave many multiprocessors idle.
constexpr int64_t kLeastSquareTiles = 100;

// Divides by one product.
class Divisor {
 public:
  explicit Divisor(int by) : by_(by), inverse_(cuda::ceil_div(uint64_t{1} << 63, by)) {}

  // The quotient and the remainder.
  __device__ int2 Divide(int number) const {
    const auto quotient = static_cast<int>(__umul64hi(inverse_, 2U * number));
    return {quotient, number - quotient * by_};
  }

 private:
  int by_;
  uint64_t inverse_;
};

struct Job {
  Int8Convolution c;
  int pixels;        // of the output
  int filter_bytes;  // the length of the matrices' rows
  int steps;         // of kRowBytes along them
  Divisor width;     // of the output
  Divisor height;
  Divisor tiles_across;
};

__device__ uint32_t InShared(const void* address) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(address));
}

// Zeros if it is not `inside`.
__device__ void CopyVectorAsync([[maybe_unused]] uint32_t to, [[maybe_unused]] const void* from,
                                [[maybe_unused]] bool inside = true) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(inside ? 16 : 0));
#endif
}

// The filter in this row of a tile. They are shuffled so that each thread's sums are of one run.
__device__ int FilterInRow(int row) {
  const int place = row % kBlockSide;
  return row - place + place % 8 / 2 * kRun + place / 8 * 2 + place % 2;
}

// One thread's share of gathering: the same vector of every kRowsAtOnce-th row.
template <typename T>
class Gatherer {
 public:
  __device__ Gatherer(const Job& job, int first_pixel, int first_filter)
      : job_(job), first_filter_(first_filter) {
    const Int8Convolution& c = job.c;
#pragma unroll
    for (int i = 0; i < kWindows; ++i) {
      const auto [line, column] = job.width.Divide(first_pixel + row() + i * kRowsAtOnce);
      const auto [sample, out_row] = job.height.Divide(line);
      const int y = out_row * c.stride[0] - c.padding[0];
      const int x = column * c.stride[1] - c.padding[1];
      const bool exists = sample < c.out.batch;
      corners_[i] = {exists ? y : c.in.height, x};
      offsets_[i] = exists ? ((sample * c.in.height + y) * c.in.width + x) * c.in.channels : 0;
    }
    Advance(static_cast<int>(threadIdx.x % kRowVectors) * 16);
  }

  // Gathers the next part of the rows.
  __device__ void GatherAsync(uint32_t stage) {
    const Int8Convolution& c = job_.c;
    const uint32_t to = stage + VectorInTile(row(), static_cast<int>(threadIdx.x % kRowVectors));
    const bool in_row = byte_ < job_.filter_bytes;
    const int down = tap_row_ * c.dilation[0];
    const int right = tap_column_ * c.dilation[1];
    const int offset = (down * c.in.width + right) * c.in.channels + channel_;
    const auto* in = static_cast<const int8_t*>(c.in.data);
#pragma unroll
    for (int i = 0; i < kWindows; ++i) {
      const bool inside = in_row && IsBelow(corners_[i].x + down, c.in.height) &&
                          IsBelow(corners_[i].y + right, c.in.width);
      CopyVectorAsync(to + i * kRowsAtOnce * kRowBytes, in + (inside ? offsets_[i] + offset : 0),
                      inside);
    }
#pragma unroll
    for (int first = 0; first < T::kFilters; first += kRowsAtOnce) {
      const int filter = first_filter_ + FilterInRow(first + row());
      const bool inside = in_row && filter < c.out.channels;
      CopyVectorAsync(to + (kTilePixels + first) * kRowBytes,
                      c.weights + (inside ? filter * job_.filter_bytes + byte_ : 0), inside);
    }
    Advance(kRowBytes);
  }

 private:
  static constexpr int kWindows = kTilePixels / kRowsAtOnce;

  __device__ static int row() { return static_cast<int>(threadIdx.x / kRowVectors); }
  __device__ static bool IsBelow(unsigned place, unsigned end) { return place < end; }

  __device__ void Advance(int bytes) {
    byte_ += bytes;
    for (channel_ += bytes; channel_ >= job_.c.in.channels; channel_ -= job_.c.in.channels) {
      if (++tap_column_ < job_.c.size[1]) continue;
      tap_column_ = 0;
      ++tap_row_;
    }
  }

  const Job& job_;
  const int first_filter_;
  std::array<int2, kWindows> corners_;  // of its pixels' windows: the row, and the column
  std::array<int, kWindows> offsets_;
  int byte_ = 0;  // in the matrices' rows, which is the next three together
  int tap_row_ = 0;
  int tap_column_ = 0;
  int channel_ = 0;
};

using Run = std::array<float, kRun>;

// Adding this leaves a small float's nearest integer in the low bits. Conversions are far slower.
constexpr float kIntegerShift = 0x1.8p23F;

template <typename Element>
constexpr int kRunVectors = kRun * sizeof(Element) / kVectorBytes;

template <typename Element>
__device__ Run LoadRun(const Element* from) {
  Run run;
  if constexpr (sizeof(Element) == 1) {
    const auto words = std::bit_cast<std::array<uint32_t, 4>>(LoadBits(from, 0));
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const uint32_t shifted = __byte_perm(words[i / 4] ^ 0x80808080,
                                           std::bit_cast<uint32_t>(kIntegerShift), 0x7650 + i % 4);
      run[i] = __uint_as_float(shifted) - (kIntegerShift + 128);
    }
  } else {
    std::array<Floats<Element>, kRunVectors<Element>> parts;
#pragma unroll
    for (int i = 0; i < kRunVectors<Element>; ++i) parts[i] = Load<Element>(from, i);
    run = std::bit_cast<Run>(parts);
  }
  return run;
}

template <typename Element>
__device__ void StoreRun(Run run, bool has_relu, Element* to) {
  if constexpr (sizeof(Element) == 1) {
    // A product can be clamped to 0..1 at no cost.
    const float low = has_relu ? 0 : -127;
    const float per_range = has_relu ? 1.0F / 127 : 1.0F / 254;
    const auto rounded = [&](int i) {
      const float share = __saturatef(fmaf(run[i], per_range, -low * per_range));
      return __float_as_uint(fmaf(share, 127 - low, kIntegerShift + low));
    };
    const auto pair = [&](int i) { return __byte_perm(rounded(i), rounded(i + 1), 0x40); };
    const auto word = [&](int i) { return __byte_perm(pair(i), pair(i + 2), 0x5410); };
    *reinterpret_cast<uint4*>(to) = {word(0), word(4), word(8), word(12)};
  } else {
#pragma unroll
    for (float& value : run) value = has_relu && value < 0 ? 0 : value;
    const auto parts = std::bit_cast<std::array<Floats<Element>, kRunVectors<Element>>>(run);
#pragma unroll
    for (int i = 0; i < kRunVectors<Element>; ++i) Store<Element>(parts[i], to, i);
  }
}

// Calls `use` with a pointer of the maps' own type to their values.
template <typename Use>
__device__ void WithValues(const Int8Maps& maps, Use use) {
  if (maps.is_int8) return use(static_cast<int8_t*>(maps.data));
  if (maps.dtype == DType::kFloat16) return use(static_cast<__half*>(maps.data));
  use(static_cast<float*>(maps.data));
}

// One thread's work after the products. A layer of few products is bound by the latency of this,
// so what it reads is fetched to shared memory meanwhile.
template <typename T>
class Epilogue {
 public:
  struct Terms {
    alignas(kVectorBytes) std::array<float, T::kFilters> scale;
    alignas(kVectorBytes) std::array<float, T::kFilters> bias;
  };

  __device__ Epilogue(const Job& job, int first_pixel, int first_filter, Terms& terms)
      : job_(job), terms_(terms), first_pixel_(first_pixel), first_filter_(first_filter) {
    const int filter = static_cast<int>(threadIdx.x) * kLanes<float>;
    if (filter >= T::kFilters || first_filter + filter >= job.c.out.channels) return;
    CopyVectorAsync(InShared(&terms.scale[filter]), job.c.scale + first_filter + filter);
    CopyVectorAsync(InShared(&terms.bias[filter]), job.c.bias + first_filter + filter);
  }

  // One of fp32 would not fit a stage.
  __device__ void FetchResidualAsync(std::byte* stage) const {
    if (job_.c.residual.data == nullptr) return;
    WithValues(job_.c.residual, [&]<typename E>(const E* values) {
      if constexpr (sizeof(E) < sizeof(float)) {
        ForEachRun([&](int index, int run, int /*filter*/) {
          for (int i = 0; i < kRunVectors<E>; ++i)
            CopyVectorAsync(InShared(Staged<E>(stage, run) + i * kLanes<E>),
                            values + index + i * kLanes<E>);
        });
      }
    });
  }

  __device__ void Finish(const Sums<T::kAcross>& sums, std::byte* stage) const {
    const Int8Convolution& c = job_.c;
    ForEachRun([&](int index, int run, int filter) {
      const Run scale = LoadRun(&terms_.scale[filter]);
      Run values = LoadRun(&terms_.bias[filter]);
#pragma unroll
      for (int i = 0; i < kRun; ++i)
        values[i] += scale[i] * static_cast<float>(sums[run / 2][i / 2 * 4 + run % 2 * 2 + i % 2]);
      if (c.residual.data != nullptr) {
        WithValues(c.residual, [&]<typename E>(const E* all) {
          const Run residual =
              LoadRun(sizeof(E) < sizeof(float) ? Staged<E>(stage, run) : all + index);
#pragma unroll
          for (int i = 0; i < kRun; ++i) values[i] += c.residual_scale * residual[i];
        });
      }
      WithValues(c.out, [&](auto* all) { StoreRun(values, c.has_relu, all + index); });
    });
  }

 private:
  template <typename E>
  __device__ static const E* Staged(const std::byte* stage, int run) {
    static_assert(2 * T::kAcross * kThreads * kRun * sizeof(__half) <= T::kStageBytes);
    return reinterpret_cast<const E*>(stage) + (run * kThreads + threadIdx.x) * kRun;
  }

  // `visit` takes a run's place in the output, its number, and its first filter in the tile. Each
  // block of sums has two runs.
  template <typename Visit>
  __device__ void ForEachRun(Visit visit) const {
    const int lane = static_cast<int>(threadIdx.x % gpu::kWarpSize);
    const int first = first_pixel_ + static_cast<int>(threadIdx.x / gpu::kWarpSize) * kWarpPixels;
#pragma unroll
    for (int run = 0; run < 2 * T::kAcross; ++run) {
      const int pixel = first + lane / 4 + run % 2 * 8;
      const int filter = run / 2 * kBlockSide + lane % 4 * kRun;
      if (pixel < job_.pixels && first_filter_ + filter < job_.c.out.channels)
        visit(pixel * job_.c.out.channels + first_filter_ + filter, run, filter);
    }
  }

  const Job& job_;
  const Terms& terms_;
  const int first_pixel_;
  const int first_filter_;
};

template <typename T>
__global__ void __launch_bounds__(kThreads, T::kResidentBlocks)
    Convolve(const __grid_constant__ Job job) {
  __shared__ typename Epilogue<T>::Terms terms;
  // NOLINTNEXTLINE(modernize-avoid-c-arrays)
  extern __shared__ __align__(kTileAlignment) std::byte ring[];
  const auto stage = [](unsigned step) { return ring + step % T::kStages * T::kStageBytes; };
  // Blocks that run together share their pixels.
  const auto [down, across] = job.tiles_across.Divide(static_cast<int>(blockIdx.x));
  Gatherer<T> gatherer(job, down * kTilePixels, across * T::kFilters);
  const Epilogue<T> epilogue(job, down * kTilePixels, across * T::kFilters, terms);
  // The residual follows the last part of the rows round the ring.
  const auto fetch_async = [&](int step) {
    if (step < job.steps) gatherer.GatherAsync(InShared(stage(step)));
    if (step == job.steps) epilogue.FetchResidualAsync(stage(step));
    __pipeline_commit();
  };

#pragma unroll 1
  for (int step = 0; step < T::kStages - 1; ++step) fetch_async(step);
  Sums<T::kAcross> sums{};
  const uint32_t own_pixels = threadIdx.x / (kThreads / kWarpgroups) * kBlockSide * kRowBytes;
  for (int step = 0; step < job.steps; ++step) {
    __pipeline_wait_prior(T::kStages - 2);
    PublishTile();
    __syncthreads();  // which also frees the stage of the step before
    const uint32_t tiles = InShared(stage(step));
    MultiplyTiles(tiles + own_pixels, tiles + kTilePixels * kRowBytes, sums,
                  [&] { fetch_async(step + T::kStages - 1); });
  }
  __pipeline_wait_prior(0);
  epilogue.Finish(sums, stage(job.steps));
}

template <typename T>
cudaError_t Launch(const Int8Convolution& c, cudaStream_t stream) {
  const cudaError_t error = cudaFuncSetAttribute(
      Convolve<T>, cudaFuncAttributeMaxDynamicSharedMemorySize, T::kStages * T::kStageBytes);
  if (error != cudaSuccess) return error;
  const int pixels = c.out.batch * c.out.height * c.out.width;
  const int filter_bytes = c.size[0] * c.size[1] * c.in.channels;
  const int steps = cuda::ceil_div(filter_bytes, kRowBytes);
  const int across = cuda::ceil_div(c.out.channels, T::kFilters);
  const Job job{
      c, pixels, filter_bytes, steps, Divisor(c.out.width), Divisor(c.out.height), Divisor(across)};
  Convolve<T><<<cuda::ceil_div(pixels, kTilePixels) * across, kThreads,
                std::min(int{T::kStages}, steps + 1) * T::kStageBytes, stream>>>(job);
  return cudaGetLastError();
}

}  // namespace
}  // namespace int8

cudaError_t Int8ConvolutionAsync(const Int8Convolution& c, cudaStream_t stream) {
  using int8::NarrowTile, int8::SquareTile;
  const int64_t values = int64_t{c.out.batch} * c.out.height * c.out.width * c.out.channels;
  const bool is_narrow =
      c.out.channels <= NarrowTile::kFilters ||
      values < int8::kLeastSquareTiles * int8::kTilePixels * SquareTile::kFilters;
  return is_narrow ? int8::Launch<NarrowTile>(c, stream) : int8::Launch<SquareTile>(c, stream);
}

}  // namespace bevserve::layers
