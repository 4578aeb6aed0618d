// A warp makes one group's outputs for a tile of pixels, by tensor-core products of 16 pixels of a
// row with the group's 8 filters. It loads each input row once for each column of taps, and adds it
// to the three output rows that it reaches.
//
// The order of the channels in a product does not matter if both sides agree on it. So each thread
// loads a whole vector of neighbouring channels, and gives it to two products as it is.
#include "kernels/cuda/layers/vectors.cuh"

namespace bevserve::layers {
namespace {

struct NarrowTile {
  static constexpr int kColumns = 16;  // the rows of one product
  static constexpr int kRows = 8;      // more would need more registers, and fewer reload more
  static constexpr int kWarps = 4;     // in a block. They take neighbouring groups
  static constexpr int kQuad = 4;      // the threads that share a pixel or a filter
};
static_assert(NarrowTile::kQuad * kVectorBytes == kNarrowInputBytes);

using Sums = std::array<float, 4>;  // two outputs of the thread's near pixel, then of its far one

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

// `tiles` has a pixel for each tile, and a vector for each group.
template <typename T>
__global__ void __launch_bounds__(NarrowTile::kWarps* gpu::kWarpSize, 4)
    NarrowConvolution(Maps in, const void* weights, const float* bias, Maps out, Maps tiles) {
  constexpr int kRows = NarrowTile::kRows;
  constexpr int kFar = NarrowTile::kColumns / 2;
  const auto warp = static_cast<int>(gpu::GlobalThread() / gpu::kWarpSize);
  if (warp >= CountVectors<T>(tiles)) return;
  const auto [sample, tile_y, tile_x, group] = PlaceOf<T>(tiles, warp);
  const auto quad = static_cast<int>(threadIdx.x % gpu::kWarpSize / NarrowTile::kQuad);
  const auto member = static_cast<int>(threadIdx.x % NarrowTile::kQuad);
  const int top = tile_y * kRows;
  const int x = tile_x * NarrowTile::kColumns + quad;
  const int vectors = in.channels / tiles.channels;  // in a group

  std::array<Sums, kRows> sums{};
  for (int vector = member; vector < vectors; vector += NarrowTile::kQuad) {
#pragma unroll
    for (int dx = 0; dx < 3; ++dx) {
      std::array<uint4, 3> filters;
#pragma unroll
      for (int dy = 0; dy < 3; ++dy) {
        const int tap = ((group * kNarrowOutputs + quad) * 3 + dy) * 3 + dx;
        filters[dy] = Rounded<T>(LoadBits(weights, tap * vectors + vector));
      }
#pragma unroll
      for (int row = -1; row <= kRows; ++row) {
        const auto load = [&](int column) {
          const Place place{sample, top + row, column, group * vectors + vector};
          return Rounded<T>(
              LoadBits(in.data, IndexOf<T>(in, place), IsInside(in, place.y, column)));
        };
        const uint4 near = load(x + dx - 1);
        const uint4 far = load(x + dx - 1 + kFar);
#pragma unroll
        for (int dy = 0; dy < 3; ++dy) {
          const int reached = row + 1 - dy;
          if (reached < 0 || reached >= kRows) continue;
          const uint4 filter = filters[dy];
          MultiplyAdd<T>({near.x, near.y}, {far.x, far.y}, {filter.x, filter.y}, sums[reached]);
          MultiplyAdd<T>({near.z, near.w}, {far.z, far.w}, {filter.z, filter.w}, sums[reached]);
        }
      }
    }
  }

  struct alignas(2 * sizeof(T)) Pair {
    T first;
    T second;
  };
  const int channel = group * kNarrowOutputs + 2 * member;
#pragma unroll
  for (int i = 0; i < 2 * kRows; ++i) {
    const int y = top + i / 2;
    const int column = x + i % 2 * kFar;
    if (!IsInside(out, y, column)) continue;
    const int pixel = (sample * out.height + y) * out.width + column;
    static_cast<Pair*>(out.data)[(pixel * out.channels + channel) / 2] = {
        static_cast<T>(sums[i / 2][i % 2 * 2] + bias[channel]),
        static_cast<T>(sums[i / 2][i % 2 * 2 + 1] + bias[channel + 1])};
  }
}

}  // namespace

cudaError_t NarrowConvolutionAsync(Maps in, const void* weights, const float* bias, Maps out,
                                   cudaStream_t stream) {
  return LaunchFor(out.dtype, [&]<typename T>(T) {
    const Maps tiles{.batch = out.batch,
                     .height = gpu::CeilDiv(out.height, NarrowTile::kRows),
                     .width = gpu::CeilDiv(out.width, NarrowTile::kColumns),
                     .channels = out.channels / kNarrowOutputs * kLanes<T>};
    NarrowConvolution<T>
        <<<gpu::CeilDiv(CountVectors<T>(tiles), NarrowTile::kWarps),
           NarrowTile::kWarps * gpu::kWarpSize, 0, stream>>>(in, weights, bias, out, tiles);
  });
}

}  // namespace bevserve::layers
