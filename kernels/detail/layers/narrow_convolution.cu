// A block makes one group's outputs for a tile of pixels, from a copy of the tile's inputs in
// shared memory. Each warp makes a part of the tile, by tensor-core products of 16 pixels of a row
// with the group's 8 filters. It loads each input row once for each column of taps, and adds it to
// the three output rows that it reaches.
//
// The order of the channels in a product does not matter if both sides agree on it. So each thread
// loads a whole vector of neighbouring channels, and gives it to two products as it is.
#include <cuda_pipeline_primitives.h>

#include "kernels/detail/layers/vectors.cuh"

namespace bevserve::layers {
namespace {

struct NarrowTile {
  static constexpr int kColumns = 16;  // the rows of one product
  static constexpr int kWarpRows = 4;
  static constexpr int kWarps = 4;  // one below another
  static constexpr int kRows = kWarps * kWarpRows;
  static constexpr int kThreads = kWarps * gpu::kWarpSize;
  static constexpr int kQuad = 4;     // the threads that share a pixel or a filter
  static constexpr int kVectors = 8;  // of each pixel at a time: a whole cache line
};

// With a border of one pixel.
class StagedInputs {
 public:
  static constexpr int kWidth = NarrowTile::kColumns + 2;
  static constexpr int kPixels = kWidth * (NarrowTile::kRows + 2);

  // Neighbouring pixels swap their halves, so that two quads' loads use different banks.
  __device__ uint4& At(int pixel, int vector) {
    return vectors_[pixel * NarrowTile::kVectors + (vector ^ (pixel % 2 * NarrowTile::kQuad))];
  }

 private:
  uint4 vectors_[kPixels * NarrowTile::kVectors];  // NOLINT(modernize-avoid-c-arrays)
};

using Sums = std::array<float, 4>;  // two outputs of the thread's near pixel, then of its far one
using WarpSums = std::array<Sums, NarrowTile::kWarpRows>;
constexpr int kFarPixel = NarrowTile::kColumns / 2;

template <typename T>
__device__ void MultiplyAdd([[maybe_unused]] uint2 near, [[maybe_unused]] uint2 far,
                            [[maybe_unused]] uint2 filter, [[maybe_unused]] Sums& sums) {
#if __CUDA_ARCH__ >= 800
#define BEV_MMA(shape_and_types)                                                                   \
  asm("mma.sync.aligned." shape_and_types " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                 \
      : "r"(near.x), "r"(far.x), "r"(near.y), "r"(far.y), "r"(filter.x), "r"(filter.y))
  if constexpr (sizeof(T) == 2) {
    BEV_MMA("m16n8k16.row.col.f32.f16.f16.f32");
  } else {
    BEV_MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
  }
#undef BEV_MMA
#else
  __trap();
#endif
}

// Tensor cores cut fp32 down to TF32, which would shrink every sum a little. This rounds it.
template <typename T>
__device__ uint4 Rounded(uint4 bits) {
  if constexpr (sizeof(T) == 2) return bits;
  const auto round = [](unsigned word) {
    return __float_as_uint(__uint_as_float(word) + __uint_as_float(word & 0xFF800000U) * 0x1p-11F);
  };
  return {round(bits.x), round(bits.y), round(bits.z), round(bits.w)};
}

// Starts to copy `count` vectors of each pixel, from `corner` on. The rest become zeros.
template <typename T>
__device__ void Stage(const Maps& in, Place corner, int count, StagedInputs& staged) {
  const auto vector = static_cast<int>(threadIdx.x % NarrowTile::kVectors);
  for (auto pixel = static_cast<int>(threadIdx.x / NarrowTile::kVectors);
       pixel < StagedInputs::kPixels; pixel += NarrowTile::kThreads / NarrowTile::kVectors) {
    const Place place{corner.sample, corner.y + pixel / StagedInputs::kWidth,
                      corner.x + pixel % StagedInputs::kWidth, corner.vector + vector};
    if (vector < count && IsInside(in, place.y, place.x)) {
      __pipeline_memcpy_async(&staged.At(pixel, vector),
                              static_cast<const uint4*>(in.data) + IndexOf<T>(in, place),
                              kVectorBytes);
    } else {
      staged.At(pixel, vector) = {};
    }
  }
  __pipeline_commit();
}

// `corner` is the staged pixel that the thread's first output sees through its first tap.
template <typename T>
__device__ void AddTaps(StagedInputs& staged, int corner, int vector,
                        const std::array<uint4, 9>& taps, WarpSums& sums) {
#pragma unroll
  for (int i = 0; i < 3 * (NarrowTile::kWarpRows + 2); ++i) {
    const int row = i / 3;
    const int dx = i % 3;
    const int pixel = corner + row * StagedInputs::kWidth + dx;
    const uint4 near = Rounded<T>(staged.At(pixel, vector));
    const uint4 far = Rounded<T>(staged.At(pixel + kFarPixel, vector));
#pragma unroll
    for (int dy = 0; dy < 3; ++dy) {
      if (row < dy || row - dy >= NarrowTile::kWarpRows) continue;
      const uint4 tap = taps[dy * 3 + dx];
      MultiplyAdd<T>({near.x, near.y}, {far.x, far.y}, {tap.x, tap.y}, sums[row - dy]);
      MultiplyAdd<T>({near.z, near.w}, {far.z, far.w}, {tap.z, tap.w}, sums[row - dy]);
    }
  }
}

// `first` is the thread's first pixel, with its first channel in place of a vector.
template <typename T>
__device__ void StoreSums(const WarpSums& sums, const float* bias, const Maps& out, Place first) {
  struct alignas(2 * sizeof(T)) Two {
    T low;
    T high;
  };
  const auto [sample, top, left, channel] = first;
#pragma unroll
  for (int i = 0; i < 2 * NarrowTile::kWarpRows; ++i) {
    const int y = top + i / 2;
    const int x = left + i % 2 * kFarPixel;
    if (!IsInside(out, y, x)) continue;
    const int pixel = (sample * out.height + y) * out.width + x;
    static_cast<Two*>(out.data)[(pixel * out.channels + channel) / 2] = {
        static_cast<T>(sums[i / 2][i % 2 * 2] + bias[channel]),
        static_cast<T>(sums[i / 2][i % 2 * 2 + 1] + bias[channel + 1])};
  }
}

// `tiles` has a pixel for each tile, and a vector for each group.
template <typename T>
__global__ void __launch_bounds__(NarrowTile::kThreads, 4)
    NarrowConvolution(Maps in, const void* weights, const float* bias, Maps out, Maps tiles) {
  __shared__ StagedInputs staged;
  const auto [sample, tile_y, tile_x, group] = PlaceOf<T>(tiles, blockIdx.x);
  const int top = tile_y * NarrowTile::kRows;
  const int left = tile_x * NarrowTile::kColumns;
  const auto row = static_cast<int>(threadIdx.x / gpu::kWarpSize * NarrowTile::kWarpRows);
  const auto quad = static_cast<int>(threadIdx.x % gpu::kWarpSize / NarrowTile::kQuad);
  const auto member = static_cast<int>(threadIdx.x % NarrowTile::kQuad);
  const int vectors = in.channels / tiles.channels;  // in a group

  WarpSums sums{};
  for (int first = 0; first < vectors; first += NarrowTile::kVectors) {
    Stage<T>(in, {sample, top - 1, left - 1, group * vectors + first}, vectors - first, staged);
    std::array<std::array<uint4, 9>, 2> taps;
#pragma unroll
    for (int i = 0; i < 18; ++i) {
      const int vector = first + i / 9 * NarrowTile::kQuad + member;
      const int tap = (group * kNarrowOutputs + quad) * 9 + i % 9;
      taps[i / 9][i % 9] = Rounded<T>(LoadBits(weights, tap * vectors + vector, vector < vectors));
    }
    __pipeline_wait_prior(0);
    __syncthreads();
    AddTaps<T>(staged, row * StagedInputs::kWidth + quad, member, taps[0], sums);
    AddTaps<T>(staged, row * StagedInputs::kWidth + quad, member + NarrowTile::kQuad, taps[1],
               sums);
    __syncthreads();
  }
  StoreSums<T>(sums, bias, out,
               {sample, top + row, left + quad, group * kNarrowOutputs + 2 * member});
}

}  // namespace

cudaError_t NarrowConvolutionAsync(Maps in, const void* weights, const float* bias, Maps out,
                                   cudaStream_t stream) {
  return LaunchFor(out.dtype, [&]<typename T>(T) {
    const Maps tiles{.batch = out.batch,
                     .height = gpu::CeilDiv(out.height, NarrowTile::kRows),
                     .width = gpu::CeilDiv(out.width, NarrowTile::kColumns),
                     .channels = out.channels / kNarrowOutputs * kLanes<T>};
    NarrowConvolution<T><<<CountVectors<T>(tiles), NarrowTile::kThreads, 0, stream>>>(
        in, weights, bias, out, tiles);
  });
}

}  // namespace bevserve::layers
