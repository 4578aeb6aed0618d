// Copies into and out of the channels-last layout.
#include <algorithm>

#include "kernels/detail/layers/vectors.cuh"

namespace bevserve::layers {
namespace {

__device__ int64_t OffsetOf(const StridedMaps& maps, int sample, int channel, int y, int x) {
  return int64_t{sample} * maps.strides[0] + channel * maps.strides[1] + y * maps.strides[2] +
         x * maps.strides[3];
}

// Neighbouring threads read neighbouring values where they can. For planar maps they take two
// vectors from each pixel of a row, which fill a sector of the output. A block of 0 is `any_block`.
template <typename T, int Block>
__global__ void Repack(StridedMaps in, int any_block, int padding, Maps out, Maps order) {
  const int block = Block == 0 ? any_block : Block;
  const auto index = static_cast<int>(gpu::GlobalThread());
  if (index >= CountVectors<T>(order)) return;
  Place place = PlaceOf<T>(order, index);
  const int parts = order.batch / out.batch;
  place.vector += place.sample % parts * VectorsInPixel<T>(order);
  place.sample /= parts;
  if (place.vector * kLanes<T> >= out.channels) return;

  Floats<T> values{};
#pragma unroll
  for (int i = 0; i < kLanes<T>; ++i) {
    const int packed = place.vector * kLanes<T> + i;
    const int channel = packed / (block * block);
    const int y = place.y * block + packed / block % block - padding;
    const int x = place.x * block + packed % block - padding;
    if (channel < in.shape[1] && IsInside({.height = in.shape[2], .width = in.shape[3]}, y, x))
      values[i] = static_cast<const T*>(in.data)[OffsetOf(in, place.sample, channel, y, x)];
  }
  Store<T>(values, out.data, IndexOf<T>(out, place));
}

// As many as fit in a kernel's 4 KiB of arguments.
using PlanarCopies = std::array<PlanarCopy, 64>;
constexpr int kChannelsInCopy = 8;  // for each thread, which then uses most of each sector it reads

__host__ __device__ int ThreadsToCopy(const StridedMaps& maps) {
  const auto [batch, channels, height, width] = maps.shape;
  return batch * gpu::CeilDiv(channels, kChannelsInCopy) * height * width;
}

template <typename T>
__device__ void CopySomeChannels(const PlanarCopy& copy, int index) {
  const auto [batch, channels, height, width] = copy.from.shape;
  const int pixel = index % (height * width);
  const int parts = gpu::CeilDiv(channels, kChannelsInCopy);
  const int sample = index / (height * width) / parts;
  const int first = index / (height * width) % parts * kChannelsInCopy;
  std::array<T, kChannelsInCopy> values{};
#pragma unroll
  for (int i = 0; i < kChannelsInCopy; ++i) {
    if (first + i >= channels) continue;
    values[i] = static_cast<const T*>(
        copy.from.data)[OffsetOf(copy.from, sample, first + i, pixel / width, pixel % width)];
  }
#pragma unroll
  for (int i = 0; i < kChannelsInCopy; ++i) {
    if (first + i >= channels) continue;
    static_cast<T*>(copy.to)[(sample * channels + first + i) * height * width + pixel] = values[i];
  }
}

__global__ void CopyToPlanar(const __grid_constant__ PlanarCopies copies) {
  const PlanarCopy& copy = copies[blockIdx.y];
  const auto index = static_cast<int>(gpu::GlobalThread());
  if (index >= ThreadsToCopy(copy.from)) return;
  if (copy.from.dtype == DType::kFloat16) {
    CopySomeChannels<uint16_t>(copy, index);
  } else {
    CopySomeChannels<uint32_t>(copy, index);
  }
}

}  // namespace

cudaError_t RepackAsync(StridedMaps in, int block, int padding, Maps out, cudaStream_t stream) {
  return LaunchFor(out.dtype, [&]<typename T>(T) {
    Maps order = out;  // of the threads
    if (in.strides[1] != 1) {
      order.channels = 2 * kLanes<T>;
      order.batch *= gpu::CeilDiv(out.channels, order.channels);
    }
    auto* const kernel = block == 1 ? Repack<T, 1> : block == 2 ? Repack<T, 2> : Repack<T, 0>;
    kernel<<<gpu::BlocksFor(CountVectors<T>(order)), gpu::kBlockSize, 0, stream>>>(
        in, block, padding, out, order);
  });
}

cudaError_t CopyToPlanarAsync(std::span<const PlanarCopy> copies, cudaStream_t stream) {
  while (!copies.empty()) {
    PlanarCopies some{};
    const size_t count = std::min(copies.size(), some.size());
    int threads = 1;
    for (size_t i = 0; i < count; ++i) {
      some[i] = copies[i];
      threads = std::max(threads, ThreadsToCopy(some[i].from));
    }
    CopyToPlanar<<<dim3(gpu::BlocksFor(threads), count), gpu::kBlockSize, 0, stream>>>(some);
    copies = copies.subspan(count);
  }
  return cudaGetLastError();
}

}  // namespace bevserve::layers
