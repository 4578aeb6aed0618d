// The trailer is worked out in scratch: ClearScales and FindScales for int8, FlagOccupied and
// ListOccupied for a sparse grid. WriteBuffer then gathers the values and copies the trailer, and
// is the only kernel that crosses PCIe. Scratch holds the trailer, then the list of occupied cells.
#include "kernels/detail/packing/cuda.h"

#include <algorithm>
#include <array>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cuda/std/functional>

#include "kernels/cuda/error.h"
#include "kernels/detail/cuda/launch.cuh"
#include "kernels/detail/packing/format.h"
#include "kernels/detail/packing/window_reader.h"

namespace bevserve::gpu {
namespace {

struct Tuning {
  // FindScales splits a channel's positions among blocks, each of which ends with an atomic. A
  // block gets at least this many positions, and there are at most this many blocks to a channel.
  static constexpr int kPositionsPerSplit = 128;
  static constexpr int kMostSplits = 128;
  // Each block of ListOccupied counts all the bits before its own, so they must be few.
  static constexpr int kMostListBlocks = 128;
  // WriteBuffer waits on PCIe. About a block for each SM fills that, and leaves room for other
  // streams' kernels.
  static constexpr int kMostWriteBlocks = 128;
};

constexpr int kCellsPerWord = PackedFormat::kCellsPerWord;

__global__ void ClearScales(uint32_t* scales, int channels) {
  if (GlobalThread() < channels) scales[GlobalThread()] = 0;
}

// The channels in a block of FindScales. A warp's lanes run along the grid's contiguous axis.
__host__ __device__ int ChannelsPerBlock(bool channels_last) {
  return channels_last ? kWarpSize : kBlockSize / kWarpSize;
}

// blockIdx.x chooses the channels, and blockIdx.y a share of the positions. Positive floats order
// as their bits do, so the maxima are of integers, and the order of the atomics does not matter.
__global__ void FindScales(WindowReader<uint32_t> window, uint32_t* scales) {
  __shared__ std::array<int32_t, kWarpSize> peaks;
  const int thread = threadIdx.x;
  if (thread < kWarpSize) peaks[thread] = 0;
  __syncthreads();

  const bool last = window.channels_last();
  const int block_channels = ChannelsPerBlock(last);
  const int block_positions = kBlockSize / block_channels;
  const int local_channel = last ? thread % kWarpSize : thread / kWarpSize;
  const int local_position = last ? thread / kWarpSize : thread % kWarpSize;
  const int channel = blockIdx.x * block_channels + local_channel;
  if (channel < window.channels()) {
    const int step = gridDim.y * block_positions;
    int32_t peak = 0;
#pragma unroll 4
    for (int position = blockIdx.y * block_positions + local_position;
         position < window.positions(); position += step) {
      peak = max(peak, MagnitudeBits(BitCast<float>(*window.At(channel, position))));
    }
    atomicMax(&peaks[local_channel], peak);
  }
  __syncthreads();
  if (channel < window.channels() && local_position == 0)
    atomicMax(&scales[channel], BitCast<uint32_t>(ScaleFor(peaks[local_channel])));
}

// A block makes one word of the occupancy bits. A cell is occupied if any of its bits is set.
template <typename Bits>
__global__ void FlagOccupied(WindowReader<Bits> window, uint32_t* occupancy) {
  using BlockReduce = cub::BlockReduce<uint32_t, kBlockSize>;
  __shared__ typename BlockReduce::TempStorage storage;
  constexpr int kThreadsPerCell = kBlockSize / kCellsPerWord;

  const int bit = threadIdx.x / kThreadsPerCell;
  const int cell = blockIdx.x * kCellsPerWord + bit;
  uint32_t any = 0;
  if (cell < window.cells()) {
    const Bits* values = window.CellValues(cell);
    for (int c = threadIdx.x % kThreadsPerCell; c < window.cell_channels(); c += kThreadsPerCell)
      any |= values[c];
  }
  const uint32_t word =
      BlockReduce(storage).Reduce(any != 0 ? 1U << bit : 0U, ::cuda::std::bit_or<uint32_t>());
  if (threadIdx.x == 0) occupancy[blockIdx.x] = word;
}

// Lists the occupied cells in order, and counts them. Each block takes `block_cells` consecutive
// cells, a multiple of kBlockSize, and needs nothing from another. cub::DeviceSelect would take two
// launches, and a CUDA call to size its scratch.
__global__ void ListOccupied(Trailer<uint32_t> trailer, int cells, int block_cells,
                             uint32_t* occupied) {
  using BlockScan = cub::BlockScan<uint32_t, kBlockSize>;
  __shared__ BlockScan::TempStorage storage;
  const int begin = blockIdx.x * block_cells;
  const int end = min(begin + block_cells, cells);

  uint32_t earlier = 0;
  for (int word = threadIdx.x; word < begin / kCellsPerWord; word += kBlockSize)
    earlier += __popc(trailer.occupancy[word]);
  uint32_t rank = 0;
  uint32_t listed = 0;  // over the whole grid, before the current tile
  BlockScan(storage).ExclusiveSum(earlier, rank, listed);

  for (int tile = begin; tile < end; tile += kBlockSize) {
    const int cell = tile + threadIdx.x;
    const uint32_t flag =
        cell < end ? (trailer.occupancy[cell / kCellsPerWord] >> (cell % kCellsPerWord)) & 1U : 0U;
    uint32_t in_tile = 0;
    __syncthreads();  // the last scan has finished with `storage`
    BlockScan(storage).ExclusiveSum(flag, rank, in_tile);
    if (flag != 0) occupied[listed + rank] = cell;
    listed += in_tile;
  }
  if (end == cells && threadIdx.x == 0) *trailer.occupied_cells = listed;
}

// A warp stores 512 consecutive bytes of values at a time, and 128 of the trailer.
template <typename Bits, typename Value>
__global__ void __launch_bounds__(kBlockSize)
    WriteBuffer(WindowReader<Bits> window, Trailer<uint32_t> trailer, int64_t trailer_words,
                const uint32_t* occupied, uint4* values_out, uint32_t* trailer_out) {
  const int64_t threads = int64_t{gridDim.x} * kBlockSize;
  for (int64_t i = GlobalThread(); i < trailer_words; i += threads)
    trailer_out[i] = trailer.scales[i];  // the scales are where the trailer starts

  constexpr int kSize = PackedVector<Value>::kSize;
  const int64_t cells = window.sparse() ? *trailer.occupied_cells : window.cells();
  const int64_t count = cells * window.cell_channels();
  for (int64_t i = GlobalThread(); i * kSize < count; i += threads) {
    values_out[i] =
        BitCast<uint4>(window.template Gather<Value>(i * kSize, count, occupied, trailer.scales));
  }
}

absl::Status FindScalesAsync(const WindowReader<uint32_t>& window, uint32_t* scales,
                             cudaStream_t stream) {
  ClearScales<<<BlocksFor(window.channels()), kBlockSize, 0, stream>>>(scales, window.channels());
  BEV_RETURN_IF_ERROR(CheckLaunch("ClearScales"));
  const dim3 blocks(
      CeilDiv(window.channels(), ChannelsPerBlock(window.channels_last())),
      std::min(CeilDiv(window.positions(), Tuning::kPositionsPerSplit), Tuning::kMostSplits));
  FindScales<<<blocks, kBlockSize, 0, stream>>>(window, scales);
  return CheckLaunch("FindScales");
}

template <typename Bits>
absl::Status FindOccupiedAsync(const WindowReader<Bits>& window, Trailer<uint32_t> trailer,
                               uint32_t* occupied, cudaStream_t stream) {
  const int cells = window.cells();
  FlagOccupied<<<CeilDiv(cells, kCellsPerWord), kBlockSize, 0, stream>>>(window, trailer.occupancy);
  BEV_RETURN_IF_ERROR(CheckLaunch("FlagOccupied"));
  const int block_cells = CeilDiv(cells, Tuning::kMostListBlocks * kBlockSize) * kBlockSize;
  ListOccupied<<<CeilDiv(cells, block_cells), kBlockSize, 0, stream>>>(trailer, cells, block_cells,
                                                                       occupied);
  return CheckLaunch("ListOccupied");
}

template <typename Bits, typename Value>
absl::Status PackAsAsync(const PackingJob& job, const void* dense, uint32_t* scratch,
                         std::byte* buffer, cudaStream_t stream) {
  const PackedFormat format(job);
  const WindowReader<Bits> window(job, dense);
  const Trailer<uint32_t> trailer(format, scratch);
  uint32_t* occupied = scratch + format.trailer_words();
  if constexpr (std::is_same_v<Value, int8_t>) {
    BEV_RETURN_IF_ERROR(FindScalesAsync(window, trailer.scales, stream));
  }
  if (job.packing.sparse) BEV_RETURN_IF_ERROR(FindOccupiedAsync(window, trailer, occupied, stream));
  const unsigned blocks = std::min<unsigned>(
      BlocksFor(format.trailer_offset / int64_t{sizeof(uint4)}), Tuning::kMostWriteBlocks);
  WriteBuffer<Bits, Value><<<blocks, kBlockSize, 0, stream>>>(
      window, trailer, format.trailer_words(), occupied, reinterpret_cast<uint4*>(buffer),
      reinterpret_cast<uint32_t*>(buffer + format.trailer_offset));
  return CheckLaunch("WriteBuffer");
}

}  // namespace

int64_t PackScratchBytes(const PackingJob& job) {
  const PackedFormat format(job);
  return (format.trailer_words() + (job.packing.sparse ? format.cells : 0)) *
         int64_t{sizeof(uint32_t)};
}

absl::Status PackAsync(const PackingJob& job, const void* dense, void* scratch, std::byte* buffer,
                       cudaStream_t stream) {
  // Any of these would be a fault in a kernel, which ends the CUDA context, or wrong bytes.
  if (reinterpret_cast<uintptr_t>(buffer) % alignof(uint4) != 0)
    return Invalid("packing: the buffer must be aligned to 16 bytes");
  if (job.packing.sparse && job.layout != Layout::kChannelsLast)
    return Invalid("packing: a sparse grid is made from one with channels last");
  if (job.packing.int8 && job.dtype != DType::kFloat32)
    return Invalid("packing: an int8 grid is made from one in fp32");

  auto* words = static_cast<uint32_t*>(scratch);
  if (job.packing.int8) return PackAsAsync<uint32_t, int8_t>(job, dense, words, buffer, stream);
  return job.dtype == DType::kFloat32
             ? PackAsAsync<uint32_t, uint32_t>(job, dense, words, buffer, stream)
             : PackAsAsync<uint16_t, uint16_t>(job, dense, words, buffer, stream);
}

}  // namespace bevserve::gpu
