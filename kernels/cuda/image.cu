#include "kernels/cuda/image.h"

#include <algorithm>
#include <array>

#include "kernels/cuda/error.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/geometry/resample.h"
#include "kernels/limits.h"

namespace bevserve::gpu {
namespace {

constexpr int kRowThreads = 128;

// One axis of one image. Its weights are [max_taps][outputs], at `weights` in the scratch.
struct Pass {
  Resampler resampler;
  int64_t weights = 0;
};

struct Job {
  ImageView view;
  Pass horizontal;
  Pass vertical;
  Window rows;         // the source rows that the crop needs
  int64_t narrow = 0;  // where those rows are in the scratch after the horizontal pass
};

// Passed by value, so that a frame's cameras share three launches and need no upload. The kernels
// take their job from blockIdx.z. Over 4 KB of arguments needs compute capability 7.0.
struct Batch {
  std::array<Job, kMaxCameras> jobs;
  ImageSize input;
  uint32_t* scratch = nullptr;  // weights and RGBX pixels are both four bytes

  __device__ int32_t* Weights(const Pass& pass) const {
    return reinterpret_cast<int32_t*>(scratch + pass.weights);
  }
  __device__ uchar4* Narrow(const Job& job) const {
    return reinterpret_cast<uchar4*>(scratch + job.narrow);
  }
};

__global__ void WriteWeights(const __grid_constant__ Batch batch) {
  const Job& job = batch.jobs[blockIdx.z];
  const Pass& pass = blockIdx.y == 0 ? job.horizontal : job.vertical;
  const int outputs = blockIdx.y == 0 ? batch.input.width : batch.input.height;
  const auto out = static_cast<int>(GlobalThread());
  if (out < outputs) pass.resampler.WriteWeights(out, batch.Weights(pass) + out, outputs);
}

__global__ void ResizeRows(const __grid_constant__ Batch batch) {
  const Job& job = batch.jobs[blockIdx.z];
  const auto x = static_cast<int>(GlobalThread());
  const int64_t y = blockIdx.y;
  const int64_t width = batch.input.width;
  if (x >= width || y >= job.rows.count) return;
  const Window window = job.horizontal.resampler.WindowAt(x);
  const int32_t* weights = batch.Weights(job.horizontal) + x;
  int3 sum{};
  for (int k = 0; k < window.count; ++k) {
    const Rgb pixel = PixelAt(job.view, window.first + k, job.rows.first + y);
    const int32_t weight = weights[k * width];
    sum.x += pixel[0] * weight;
    sum.y += pixel[1] * weight;
    sum.z += pixel[2] * weight;
  }
  batch.Narrow(job)[y * width + x] = {Resampler::ToPixel(sum.x), Resampler::ToPixel(sum.y),
                                      Resampler::ToPixel(sum.z), 0};
}

struct WriteRgb {
  Rgb* out;
  int64_t pixels;

  __device__ void operator()(int64_t camera, int64_t pixel, Rgb value) const {
    out[camera * pixels + pixel] = value;
  }
};

template <typename T>
struct WriteNormalised {
  T* out;
  Strides strides;
  Normalisation normalisation;

  __device__ void operator()(int64_t camera, int64_t pixel, Rgb value) const {
#pragma unroll
    for (int plane = 0; plane < 3; ++plane) {
      out[camera * strides.camera + plane * strides.plane + pixel * strides.pixel] =
          static_cast<T>(normalisation.Value(value, plane));
    }
  }
};

template <typename Write>
__global__ void ResizeColumns(const __grid_constant__ Batch batch, Write write) {
  const Job& job = batch.jobs[blockIdx.z];
  const int64_t x = GlobalThread();
  const auto y = static_cast<int>(blockIdx.y);
  const int64_t width = batch.input.width;
  const int64_t height = batch.input.height;
  if (x >= width) return;
  const Window window = job.vertical.resampler.WindowAt(y);
  const int32_t* weights = batch.Weights(job.vertical) + y;
  int3 sum{};
  for (int k = 0; k < window.count; ++k) {
    const uchar4 pixel = batch.Narrow(job)[(window.first + k - job.rows.first) * width + x];
    const int32_t weight = weights[k * height];
    sum.x += pixel.x * weight;
    sum.y += pixel.y * weight;
    sum.z += pixel.z * weight;
  }
  write(blockIdx.z, y * width + x,
        {Resampler::ToPixel(sum.x), Resampler::ToPixel(sum.y), Resampler::ToPixel(sum.z)});
}

__global__ void EncodeColour(const uint8_t* rgb, int width, int stride, int64_t count,
                             float* features) {
  const int64_t index = GlobalThread();
  if (index >= count) return;
  const int64_t channel = index % kColourChannels;
  const int64_t row = index / kColourChannels / (width / stride);
  const int64_t column = index / kColourChannels % (width / stride);
  const uint8_t* corner = rgb + (row * width + column) * stride * 3;
  features[index] = channel == 3 ? 1.0F : BlockMean(corner + channel, width, stride);
}

template <typename Write>
absl::Status Resize(absl::Span<const SourceImage> images, ImageSize input, Write write,
                    StreamContext context) {
  if (images.empty() || images.size() > size_t{kMaxCameras}) {
    return Invalid("images: got ", images.size(), "; give 1 to ", kMaxCameras);
  }
  Batch batch;
  batch.input = input;
  int64_t words = 0;
  const auto reserve = [&](int64_t rows, int64_t columns) {
    return std::exchange(words, words + rows * columns);
  };
  int most_rows = 1;
  for (size_t i = 0; i < images.size(); ++i) {
    const Resampler across = Resampler::Horizontal(images[i]);
    const Resampler down = Resampler::Vertical(images[i]);
    const Window rows = down.Reach(input.height);
    batch.jobs[i] = {images[i].view,
                     {across, reserve(across.max_taps(), input.width)},
                     {down, reserve(down.max_taps(), input.height)},
                     rows,
                     reserve(rows.count, input.width)};
    most_rows = std::max(most_rows, rows.count);
  }
  BEV_ASSIGN_OR_RETURN(const DeviceBuffer scratch, AllocateArrayAsync<uint32_t>(words, context));
  batch.scratch = scratch.data<uint32_t>();

  const auto grid = [&](int columns, int rows) {
    return dim3(CeilDiv(columns, kRowThreads), rows, static_cast<unsigned>(images.size()));
  };
  cudaStream_t stream = context.stream;
  WriteWeights<<<grid(std::max(input.width, input.height), 2), kRowThreads, 0, stream>>>(batch);
  BEV_RETURN_IF_ERROR(CheckLaunch("WriteWeights"));
  ResizeRows<<<grid(input.width, most_rows), kRowThreads, 0, stream>>>(batch);
  BEV_RETURN_IF_ERROR(CheckLaunch("ResizeRows"));
  ResizeColumns<<<grid(input.width, input.height), kRowThreads, 0, stream>>>(batch, write);
  return CheckLaunch("ResizeColumns");
}

}  // namespace

absl::Status ResizeAsync(absl::Span<const SourceImage> images, ImageSize input, uint8_t* rgb,
                         StreamContext context) {
  return Resize(images, input, WriteRgb{reinterpret_cast<Rgb*>(rgb), input.pixels()}, context);
}

absl::Status ResizeAndNormaliseAsync(absl::Span<const SourceImage> images, ImageSize input,
                                     const Normalisation& normalisation, void* out,
                                     StreamContext context) {
  const Strides strides = StridesOf({1, 3, static_cast<int>(input.pixels())}, normalisation.layout);
  if (normalisation.dtype == DType::kFloat32) {
    return Resize(images, input,
                  WriteNormalised<float>{static_cast<float*>(out), strides, normalisation},
                  context);
  }
  return Resize(images, input,
                WriteNormalised<__half>{static_cast<__half*>(out), strides, normalisation},
                context);
}

absl::Status EncodeColourAsync(const uint8_t* rgb, int cameras, ImageSize input, int stride,
                               float* features, cudaStream_t stream) {
  const int64_t count = cameras * (input.pixels() / stride / stride) * kColourChannels;
  EncodeColour<<<BlocksFor(count), kBlockSize, 0, stream>>>(rgb, input.width, stride, count,
                                                            features);
  return CheckLaunch("EncodeColour");
}

}  // namespace bevserve::gpu
