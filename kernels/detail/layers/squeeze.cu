// The layers of squeeze-and-excite, which reduce maps to one pixel and work on that.
#include "kernels/detail/layers/vectors.cuh"

namespace bevserve::layers {
namespace {

struct MeanTuning {
  static constexpr int kVectors = 8;  // across a block: a cache line of each pixel
  static constexpr int kPixelLanes = gpu::kBlockSize / kVectors;
  // A block sums up to this many. More would leave it waiting on too long a series of loads.
  static constexpr int kPixels = 768;
};

// Block (x, y, z) sums some vectors of part y of sample z, and writes the sums times `factor` to
// pixel y of `sums`, which is [batch,parts,channels].
template <typename In, typename Out>
__global__ void SumPixels(Maps in, int pixels_in_part, float factor, Out* sums) {
  __shared__
      std::array<std::array<float, MeanTuning::kVectors * kLanes<In> + 1>, MeanTuning::kPixelLanes>
          lanes;
  const auto vector = static_cast<int>(blockIdx.x * MeanTuning::kVectors + threadIdx.x);
  const auto first = static_cast<int>(blockIdx.y) * pixels_in_part;
  const int end =
      vector < VectorsInPixel<In>(in) ? min(first + pixels_in_part, in.height * in.width) : 0;
  Floats<In> own{};
#pragma unroll 8
  for (auto pixel = static_cast<int>(first + threadIdx.y); pixel < end;
       pixel += MeanTuning::kPixelLanes) {
    const Floats<In> values =
        Load<In>(in.data, IndexOf<In>(in, {static_cast<int>(blockIdx.z), 0, pixel, vector}));
#pragma unroll
    for (int i = 0; i < kLanes<In>; ++i) own[i] += values[i];
  }
#pragma unroll
  for (int i = 0; i < kLanes<In>; ++i) lanes[threadIdx.y][threadIdx.x * kLanes<In> + i] = own[i];
  __syncthreads();

  const auto column = static_cast<int>(threadIdx.y * MeanTuning::kVectors + threadIdx.x);
  const auto channel = static_cast<int>(blockIdx.x * MeanTuning::kVectors * kLanes<In> + column);
  if (column >= MeanTuning::kVectors * kLanes<In> || channel >= in.channels) return;
  float sum = 0;
  for (const auto& lane : lanes) sum += lane[column];
  sums[(blockIdx.z * gridDim.y + blockIdx.y) * in.channels + channel] = sum * factor;
}

template <typename In, typename Out>
void LaunchSums(Maps in, int parts, float factor, void* sums, cudaStream_t stream) {
  const dim3 blocks(gpu::CeilDiv(VectorsInPixel<In>(in), MeanTuning::kVectors), parts, in.batch);
  SumPixels<In><<<blocks, dim3(MeanTuning::kVectors, MeanTuning::kPixelLanes), 0, stream>>>(
      in, gpu::CeilDiv(in.height * in.width, parts), factor, static_cast<Out*>(sums));
}

// A warp makes one vector of the output.
template <typename T>
__global__ void Dense(Maps in, const void* weights, Pointwise then, Maps out) {
  const auto warp = static_cast<int>(gpu::GlobalThread() / gpu::kWarpSize);
  if (warp >= CountVectors<T>(out)) return;
  const Place place = PlaceOf<T>(out, warp);
  const auto lane = static_cast<int>(threadIdx.x % gpu::kWarpSize);
  const int vectors = VectorsInPixel<T>(in);
  Floats<T> sums{};
  for (int vector = lane; vector < vectors; vector += gpu::kWarpSize) {
    const Floats<T> values = Load<T>(in.data, place.sample * vectors + vector);
#pragma unroll
    for (int row = 0; row < kLanes<T>; ++row) {
      const Floats<T> filter =
          Load<T>(weights, (place.vector * kLanes<T> + row) * vectors + vector);
#pragma unroll
      for (int i = 0; i < kLanes<T>; ++i) sums[row] += filter[i] * values[i];
    }
  }
#pragma unroll
  for (float& sum : sums) {
    for (int step = gpu::kWarpSize / 2; step > 0; step /= 2)
      sum += __shfl_xor_sync(gpu::kWholeWarp, sum, step);
  }
  if (lane == 0) Finish<T>(sums, then, out, place);
}

}  // namespace

int PartsOfMean(int pixels) { return gpu::CeilDiv(pixels, MeanTuning::kPixels); }

cudaError_t MeanAsync(Maps in, float* scratch, Maps out, cudaStream_t stream) {
  const int parts = PartsOfMean(in.height * in.width);
  const float factor = 1 / static_cast<float>(in.height * in.width);
  return LaunchFor(out.dtype, [&]<typename T>(T) {
    if (parts == 1) return LaunchSums<T, T>(in, 1, factor, out.data, stream);
    LaunchSums<T, float>(in, parts, factor, scratch, stream);
    LaunchSums<float, T>({scratch, DType::kFloat32, in.batch, 1, parts, in.channels}, 1, 1,
                         out.data, stream);
  });
}

cudaError_t DenseAsync(Maps in, const void* weights, Pointwise then, Maps out,
                       cudaStream_t stream) {
  return LaunchFor(out.dtype, [&]<typename T>(T) {
    Dense<T><<<gpu::BlocksFor(CountVectors<T>(out) * gpu::kWarpSize), gpu::kBlockSize, 0, stream>>>(
        in, weights, then, out);
  });
}

}  // namespace bevserve::layers
