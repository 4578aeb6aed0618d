#include "kernels/cuda/error.h"
#include "kernels/detail/cuda/launch.cuh"
#include "kernels/detail/join/cuda.h"

namespace bevserve::gpu {
namespace {

// A thread works out one cell's taps, in fp64, and then uses them for this many channels.
constexpr int kChannelsPerThread = 8;

constexpr int ChannelGroups(GridShape shape) { return CeilDiv(shape.channels, kChannelsPerThread); }

constexpr int64_t ThreadsPerGrid(GridShape shape) {
  return shape.cells() * shape.levels * ChannelGroups(shape);
}

// blockIdx.y chooses the source.
__global__ void JoinGrids(const __grid_constant__ JoinJob job, PoolFlags* flags) {
  const GridShape shape = job.shape;
  if (GlobalThread() >= ThreadsPerGrid(shape)) return;
  const GridStrides& from = job.source_strides;
  const GridStrides& to = job.joined_strides;
  const JoinSource& source = job.sources[blockIdx.y];

  // Neighbouring threads write neighbouring memory, whether cells or channels are innermost.
  const auto thread = static_cast<uint32_t>(GlobalThread());
  const auto cells = static_cast<uint32_t>(shape.cells());
  const uint32_t groups = shape.levels * ChannelGroups(shape);
  const auto cell = static_cast<int>(to.cell == 1 ? thread % cells : thread / groups);
  const auto group = static_cast<int>(to.cell == 1 ? thread / cells : thread % groups);
  const int level = group / ChannelGroups(shape);
  const int first_channel = group % ChannelGroups(shape) * kChannelsPerThread;

  const BilinearTaps taps = TapsFor(source, shape, cell);
  const auto load = [&](int64_t index) {
    return LoadAsFloat(source.data, job.source_dtype, index);
  };
  const int64_t joined_cell = blockIdx.y * to.grid + level * to.level + cell * to.cell;
  PoolFlags found;
#pragma unroll
  for (int i = 0; i < kChannelsPerThread; ++i) {
    const int channel = first_channel + i;
    if (channel >= shape.channels) break;
    const float value = Blend(taps, level * from.level + channel * from.channel, from.cell, load);
    FlagIfNotFinite(value, job.joined_dtype, found);
    StoreFloat(value, job.joined, job.joined_dtype, joined_cell + channel * to.channel);
  }
  if (found.non_finite != 0) flags->non_finite = 1;
  if (found.overflow != 0) flags->overflow = 1;
}

}  // namespace

absl::Status JoinGridsAsync(const JoinJob& job, PoolFlags* flags, cudaStream_t stream) {
  const int64_t threads = ThreadsPerGrid(job.shape);
  if (threads > UINT32_MAX)
    return Invalid("a grid of ", job.shape.values(), " values is too large to join");
  JoinGrids<<<dim3(BlocksFor(threads), job.count), kBlockSize, 0, stream>>>(job, flags);
  return CheckLaunch("JoinGrids");
}

}  // namespace bevserve::gpu
