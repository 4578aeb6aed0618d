// The strip pool's epilogue, in which a block writes its task's tiles to the grid.
//
// If each tile had one warp and the grid has channels last, warps store straight from registers.
// Otherwise they put their sums in shared memory, where each tile's pieces are added in a fixed
// order. Either way, values that come out NaN or infinite are then recomputed.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "kernels/detail/cuda/pool_common.cuh"
#include "kernels/detail/strips/mainloop.cuh"

namespace bevserve::gpu {

template <typename Mainloop>
class StripEpilogue {
  static constexpr int kChannels = Mainloop::kChannels;
  // Shared memory is [warps,16 cells,kChannels], padded so that neither layout's reads have bank
  // conflicts.
  static constexpr int kCellStride = kChannels + 4;
  static constexpr int kWarpStride = std::max(Strips::kTileCells * kCellStride,
                                              Mainloop::kSharedBytesPerWarp / int{sizeof(float)}) +
                                     kWarpSize / Strips::kTilesAcross;

 public:
  static constexpr int kSharedBytes = sizeof(float) * Strips::kWarps * kWarpStride;

  // Until Store() is called, the mainloop may use the warp's part.
  __device__ static float* WarpPart(float* shared) {
    return shared + threadIdx.x / kWarpSize * kWarpStride;
  }

  __device__ StripEpilogue(const StripPoolArguments& arguments, const Piece& piece, float* shared)
      : a_(arguments), piece_(piece), shared_(shared) {}

  // All of the block's threads must call this.
  __device__ void Store(const TileAccumulator<kChannels>& sums) const {
    const bool fp16 = a_.grid.dtype == DType::kFloat16;
    if (piece_.log2_warps == 0 && a_.grid.layout == Layout::kChannelsLast) {
      const bool finite = fp16 ? StoreFromRegisters<__half>(sums) : StoreFromRegisters<float>(sums);
      if (__all_sync(kWholeWarp, finite)) return;
      WriteToShared(sums);
      __syncwarp();
      RecomputeNonFinite(a_, piece_, shared_, 1);
      __syncwarp();
      return;
    }
    WriteToShared(sums);
    __syncthreads();
    unsigned pieces = 1U << piece_.log2_warps;
    if (piece_.is_split_k) {
      if (!ReduceSplitK()) return;
      pieces = 1;
    }
    const bool finite = fp16 ? StoreFromShared<__half>(pieces) : StoreFromShared<float>(pieces);
    if (__syncthreads_and(finite)) return;
    RecomputeNonFinite(a_, piece_, shared_, pieces);
    __syncthreads();
  }

 private:
  __device__ float* warp_sums() const { return WarpPart(shared_); }

  __device__ static unsigned FirstChannel() { return blockIdx.y * kChannels; }

  __device__ static uint32_t IndexOf(const StripPoolArguments& a, Layout layout, Cell cell,
                                     unsigned channel) {
    const StripIndexer& indexer = a.indexer;
    channel += cell.level * a.channels + FirstChannel();
    return layout == Layout::kChannelsLast
               ? (cell.row * indexer.columns + cell.column) * (indexer.levels * a.channels) +
                     channel
               : (channel * indexer.rows + cell.row) * indexer.columns + cell.column;
  }

  // False for the padding of the last slab.
  __device__ static bool HasChannel(const StripPoolArguments& a, unsigned channel) {
    return static_cast<int>(FirstChannel() + channel) < a.channels;
  }

  __device__ static const TileSchedule& ScheduleOf(const StripPoolArguments& a,
                                                   const Piece& piece) {
    const Cell first = a.indexer.CellOf(piece.corner(), piece.tile, 0);
    return a.tiles[a.indexer.RankOf(first) / Strips::kTileCells];
  }

  // A probe starts as 0, and stays so while all that is stored with it is finite: each value is
  // multiplied by 0 and added. That is one instruction for two fp16 values.
  template <typename Out>
  using Probe = std::conditional_t<std::is_same_v<Out, __half>, __half2, float>;
  __device__ static bool AllFinite(float probe) { return probe == 0; }
  __device__ static bool AllFinite(const __half2& probe) { return __hbeq2(probe, __half2{}); }

  template <int N>
  __device__ void StoreVector(uint32_t index, Vector<float, N> sums, float& probe) const {
    *reinterpret_cast<Vector<float, N>*>(static_cast<float*>(a_.grid.data) + index) = sums;
#pragma unroll
    for (const float sum : sums.values) probe = fmaf(sum, 0, probe);
  }

  template <int N>
  __device__ void StoreVector(uint32_t index, Vector<float, N> sums, __half2& probe) const {
    __half* to = static_cast<__half*>(a_.grid.data) + index;
    if constexpr (N == 1) {
      *to = __float2half_rn(sums.values[0]);
      probe = __hfma2(__float2half2_rn(sums.values[0]), __half2{}, probe);
    } else {
      Vector<uint32_t, N / 2> words;
#pragma unroll
      for (int i = 0; i < N / 2; ++i) {
        const __half2 pair = __floats2half2_rn(sums.values[2 * i], sums.values[2 * i + 1]);
        words.values[i] = BitsOf(pair);
        probe = __hfma2(pair, __half2{}, probe);
      }
      *reinterpret_cast<decltype(words)*>(to) = words;
    }
  }

  // The two StoreFrom functions return whether all that the thread stored is finite.
  template <typename Out>
  __device__ bool StoreFromRegisters(const TileAccumulator<kChannels>& sums) const {
    Probe<Out> probe{};
#pragma unroll
    for (int cell_half = 0; cell_half < 2; ++cell_half) {
      const Cell cell = a_.indexer.CellOf(piece_.corner(), piece_.tile,
                                          threadIdx.x % kWarpSize / 4 + 8 * cell_half);
      if (!a_.indexer.InGrid(cell)) continue;
      const uint32_t index = IndexOf(a_, Layout::kChannelsLast, cell, 0);
      sums.ForEachVector(cell_half, threadIdx.x % 4, [&](unsigned channel, auto values) {
        if (HasChannel(a_, channel)) StoreVector(index + channel, values, probe);
      });
    }
    return AllFinite(probe);
  }

  __device__ void WriteToShared(const TileAccumulator<kChannels>& sums) const {
#pragma unroll
    for (int cell_half = 0; cell_half < 2; ++cell_half) {
      float* cell = warp_sums() + (threadIdx.x % kWarpSize / 4 + 8 * cell_half) * kCellStride;
      sums.ForEachVector(cell_half, threadIdx.x % 4, [&](unsigned channel, auto values) {
        *reinterpret_cast<decltype(values)*>(cell + channel) = values;
      });
    }
  }

  // Reads four values, kStride floats apart, from each of `pieces` consecutive warps' sums, and
  // adds them up in order.
  template <int kStride>
  __device__ static Vector<float, 4> SumPieces(const float* from, unsigned pieces) {
    Vector<float, 4> sums{};
#pragma unroll 2
    for (unsigned piece = 0; piece < pieces; ++piece, from += kWarpStride) {
      const auto terms = kStride == 1 ? *reinterpret_cast<const Vector<float, 4>*>(from)
                                      : Vector<float, 4>{from[0], from[kStride], from[2 * kStride],
                                                         from[3 * kStride]};
#pragma unroll
      for (int i = 0; i < 4; ++i) sums.values[i] += terms.values[i];
    }
    return sums;
  }

  // Split-K, for a tile that has several tasks. Each block writes its partial sums to global memory
  // and counts its arrival. The last to arrive adds up all of them, in a fixed order, leaves the
  // total in shared memory as warp 0's sums, and returns true.
  __device__ bool ReduceSplitK() const {
    constexpr unsigned kVectors = Strips::kTileCells * kChannels / 4;
    const TileSchedule schedule = ScheduleOf(a_, piece_);
    const uint32_t first = blockIdx.y * Strips::kMaxPartials + schedule.first_partial;
    auto* partials = reinterpret_cast<float4*>(a_.scratch.partials) + first * kVectors;
    const auto in_shared = [&](unsigned i) {
      return shared_ + i / (kChannels / 4) * kCellStride + i % (kChannels / 4) * 4;
    };
    for (unsigned i = threadIdx.x; i < kVectors; i += Strips::kThreads) {
      const auto [x, y, z, w] = SumPieces<1>(in_shared(i), Strips::kWarps).values;
      partials[piece_.k_index * kVectors + i] = {x, y, z, w};
    }
    __syncthreads();
    bool last = false;
    if (threadIdx.x == 0) {
      __threadfence();
      last = atomicAdd(&a_.scratch.arrivals[first], 1U) + 1 == schedule.k_splits;
      __threadfence();
    }
    if (!__syncthreads_or(last)) return false;
    for (unsigned i = threadIdx.x; i < kVectors; i += Strips::kThreads) {
      float4 sum{};
#pragma unroll 4
      for (unsigned k = 0; k < schedule.k_splits; ++k) {
        const float4 term = __ldcg(partials + k * kVectors + i);
        sum = {sum.x + term.x, sum.y + term.y, sum.z + term.z, sum.w + term.w};
      }
      *reinterpret_cast<float4*>(in_shared(i)) = sum;
    }
    __syncthreads();
    return true;
  }

  // Adds up each tile's `pieces` and stores the result. `tile` counts within the task.
  template <typename Out>
  __device__ bool StoreFromShared(unsigned pieces) const {
    const unsigned log2_warps = piece_.log2_warps;
    const unsigned tiles = Strips::kPatchTiles >> log2_warps;
    const unsigned first_tile = piece_.tile & ~(tiles - 1);
    const auto sums_of = [&](unsigned tile, unsigned cell) {
      return shared_ + (tile << log2_warps) * kWarpStride + cell * kCellStride;
    };
    Probe<Out> probe{};
    if (a_.grid.layout == Layout::kChannelsLast) {
      constexpr int kVectorsPerCell = kChannels / 4;
#pragma unroll 1
      for (unsigned i = threadIdx.x; i < tiles * Strips::kTileCells * kVectorsPerCell;
           i += Strips::kThreads) {
        const unsigned tile = i / kVectorsPerCell / Strips::kTileCells;
        const unsigned cell = i / kVectorsPerCell % Strips::kTileCells;
        const unsigned channel = i % kVectorsPerCell * 4;
        const Cell grid_cell = a_.indexer.CellOf(piece_.corner(), first_tile + tile, cell);
        if (!a_.indexer.InGrid(grid_cell) || !HasChannel(a_, channel)) continue;
        StoreVector(IndexOf(a_, Layout::kChannelsLast, grid_cell, channel),
                    SumPieces<1>(sums_of(tile, cell) + channel, pieces), probe);
      }
      return AllFinite(probe);
    }
    // Channels first: a thread writes one row of one tile, in several channels. From its low bits
    // up, threadIdx.x gives the tile's column, the first channel, and the row of cells, so that
    // neighbouring lanes write neighbouring addresses.
    const unsigned across = min(tiles, unsigned{Strips::kTilesAcross});
    const int across_bits = __ffs(static_cast<int>(across)) - 1;
    const unsigned channel_bits = 3 + log2_warps;
    const unsigned row = threadIdx.x >> (across_bits + channel_bits);
    const unsigned tile = row / Strips::kTileSide * across + (threadIdx.x & (across - 1));
    const unsigned cell = row % Strips::kTileSide * Strips::kTileSide;
    const Cell grid_cell = a_.indexer.CellOf(piece_.corner(), first_tile + tile, cell);
    if (!a_.indexer.InGrid(grid_cell)) return true;
    const unsigned end = min(kChannels, a_.channels - FirstChannel());
#pragma unroll 2
    for (unsigned channel = threadIdx.x >> across_bits & ((1U << channel_bits) - 1); channel < end;
         channel += 1U << channel_bits) {
      const Vector<float, 4> sums = SumPieces<kCellStride>(sums_of(tile, cell) + channel, pieces);
      const uint32_t index = IndexOf(a_, Layout::kChannelsFirst, grid_cell, channel);
      if (a_.indexer.columns % Strips::kTileSide == 0) {
        StoreVector(index, sums, probe);
        continue;
      }
#pragma unroll
      for (int i = 0; i < Strips::kTileSide; ++i) {
        if (grid_cell.column + i < a_.indexer.columns)
          StoreVector<1>(index + i, {sums.values[i]}, probe);
      }
    }
    return AllFinite(probe);
  }

  // The rare path, after a store that was not all finite. Each tile's warps store it again, with
  // each NaN or infinity summed term by term, and raise the flags for those that remain.
  __device__ __noinline__ static void RecomputeNonFinite(const StripPoolArguments& a, Piece piece,
                                                         const float* shared, unsigned pieces) {
    const unsigned threads = kWarpSize << piece.log2_warps;
    const float* sums = shared + (threadIdx.x & ~(threads - 1)) / kWarpSize * kWarpStride;
#pragma unroll 1
    for (unsigned i = threadIdx.x & (threads - 1); i < Strips::kTileCells * kChannels;
         i += threads) {
      const unsigned cell = i % Strips::kTileCells;
      const unsigned channel = i / Strips::kTileCells;
      const Cell grid_cell = a.indexer.CellOf(piece.corner(), piece.tile, cell);
      if (!a.indexer.InGrid(grid_cell) || !HasChannel(a, channel)) continue;
      float sum = 0;
#pragma unroll 1
      for (unsigned warp = 0; warp < pieces; ++warp)
        sum += sums[warp * kWarpStride + cell * kCellStride + channel];
      if (!isfinite(sum)) sum = Mainloop::SumTermByTerm(a, ScheduleOf(a, piece), cell, channel);
      const uint32_t index = IndexOf(a, a.grid.layout, grid_cell, channel);
      if (a.grid.dtype == DType::kFloat16) {
        static_cast<__half*>(a.grid.data)[index] = Narrow<__half, 1>({sum}, a.flags).values[0];
      } else {
        static_cast<float*>(a.grid.data)[index] = Narrow<float, 1>({sum}, a.flags).values[0];
      }
    }
  }

  const StripPoolArguments& a_;
  Piece piece_;
  float* shared_;
};

}  // namespace bevserve::gpu
