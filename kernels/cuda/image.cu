#include "kernels/cuda/image.h"

#include <algorithm>
#include <array>

#include "kernels/cuda/error.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/geometry/resample.h"
#include "kernels/limits.h"

namespace bevserve::gpu {
namespace {

struct ResizeTuning {
  static constexpr int kThreads = 64;
  // Source rows for each thread of the horizontal pass, which share its weights.
  static constexpr int kRows = 8;
  // Images in one launch. Their jobs are passed by value, and so need no upload.
  static constexpr int kImages = 8;
};

// One axis of one image. The scratch has its windows at `table`, and then weights [taps][outputs].
struct Pass {
  Resampler resampler;
  int64_t table = 0;
};

struct Job {
  ImageView view;
  Pass horizontal;
  Pass vertical;
  Window rows;         // the source rows that the crop needs
  int64_t narrow = 0;  // where those rows are in the scratch after the horizontal pass
};

// One output's column of a pass's table.
struct Taps {
  int32_t* column;
  int outputs;

  static constexpr int kHeader = 2;
  __device__ int32_t& first() const { return column[0]; }
  __device__ int32_t& count() const { return column[outputs]; }
  __device__ int32_t* weights() const { return column + kHeader * outputs; }
};

// The kernels take their job from blockIdx.z.
struct Batch {
  std::array<Job, ResizeTuning::kImages> jobs;
  int first_camera = 0;
  ImageSize input;
  uint32_t* scratch = nullptr;  // weights and RGBX pixels are both four bytes

  __device__ Taps TapsOf(const Pass& pass, int out, int outputs) const {
    return {reinterpret_cast<int32_t*>(scratch + pass.table) + out, outputs};
  }
  __device__ uchar4* Narrow(const Job& job) const {
    return reinterpret_cast<uchar4*>(scratch + job.narrow);
  }
};

__global__ void WriteTables(const __grid_constant__ Batch batch) {
  const Job& job = batch.jobs[blockIdx.z];
  const Pass& pass = blockIdx.y == 0 ? job.horizontal : job.vertical;
  const int outputs = blockIdx.y == 0 ? batch.input.width : batch.input.height;
  const auto out = static_cast<int>(GlobalThread());
  if (out >= outputs) return;
  const Taps taps = batch.TapsOf(pass, out, outputs);
  const Window window = pass.resampler.WindowAt(out);
  taps.first() = window.first;
  taps.count() = window.count;
  pass.resampler.WriteWeights(out, taps.weights(), outputs);
}

// With the format a constant, a thread's loads are all in flight together.
template <PixelFormat kFormat>
__device__ void ResizeRowsOf(const Batch& batch, const Job& job, int x, int top) {
  constexpr int kRows = ResizeTuning::kRows;
  ImageView view = job.view;
  view.format = kFormat;
  const Taps taps = batch.TapsOf(job.horizontal, x, batch.input.width);
  const int rows = min(kRows, job.rows.count - top);
  const int32_t* weight = taps.weights();
  std::array<int3, kRows> sums{};
  for (int column = taps.first(), end = column + taps.count(); column < end;
       ++column, weight += taps.outputs) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const Rgb pixel = PixelAt(view, column, job.rows.first + top + min(i, rows - 1));
      sums[i].x += pixel[0] * *weight;
      sums[i].y += pixel[1] * *weight;
      sums[i].z += pixel[2] * *weight;
    }
  }
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    if (i >= rows) break;
    batch.Narrow(job)[(top + i) * taps.outputs + x] = {Resampler::ToPixel(sums[i].x),
                                                       Resampler::ToPixel(sums[i].y),
                                                       Resampler::ToPixel(sums[i].z), 0};
  }
}

__global__ void ResizeRows(const __grid_constant__ Batch batch) {
  const Job& job = batch.jobs[blockIdx.z];
  const auto x = static_cast<int>(GlobalThread());
  const auto top = static_cast<int>(blockIdx.y) * ResizeTuning::kRows;
  if (x >= batch.input.width || top >= job.rows.count) return;
  switch (job.view.format) {
    case PixelFormat::kRgb:
      return ResizeRowsOf<PixelFormat::kRgb>(batch, job, x, top);
    case PixelFormat::kBgr:
      return ResizeRowsOf<PixelFormat::kBgr>(batch, job, x, top);
    case PixelFormat::kGrey:
      return ResizeRowsOf<PixelFormat::kGrey>(batch, job, x, top);
    case PixelFormat::kNv12:
      return ResizeRowsOf<PixelFormat::kNv12>(batch, job, x, top);
    case PixelFormat::kYuyv:
      return ResizeRowsOf<PixelFormat::kYuyv>(batch, job, x, top);
  }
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
  const auto x = static_cast<int>(GlobalThread());
  const auto y = static_cast<int>(blockIdx.y);
  const int width = batch.input.width;
  if (x >= width) return;
  const Taps taps = batch.TapsOf(job.vertical, y, batch.input.height);
  const uchar4* pixels = batch.Narrow(job) + ((taps.first() - job.rows.first) * width + x);
  int3 sum{};
#pragma unroll 4
  for (int k = 0, count = taps.count(); k < count; ++k) {
    const uchar4 pixel = pixels[k * width];
    const int32_t weight = taps.weights()[k * taps.outputs];
    sum.x += pixel.x * weight;
    sum.y += pixel.y * weight;
    sum.z += pixel.z * weight;
  }
  write(batch.first_camera + blockIdx.z, y * width + x,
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
absl::Status ResizeBatch(absl::Span<const SourceImage> images, int first_camera, ImageSize input,
                         Write write, StreamContext context) {
  Batch batch;
  batch.first_camera = first_camera;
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
                     {across, reserve(Taps::kHeader + across.max_taps(), input.width)},
                     {down, reserve(Taps::kHeader + down.max_taps(), input.height)},
                     rows,
                     reserve(rows.count, input.width)};
    most_rows = std::max(most_rows, rows.count);
  }
  BEV_ASSIGN_OR_RETURN(const DeviceBuffer scratch, AllocateArrayAsync<uint32_t>(words, context));
  batch.scratch = scratch.data<uint32_t>();

  constexpr int kThreads = ResizeTuning::kThreads;
  const auto grid = [&](int columns, int rows) {
    return dim3(CeilDiv(columns, kThreads), rows, static_cast<unsigned>(images.size()));
  };
  cudaStream_t stream = context.stream;
  WriteTables<<<grid(std::max(input.width, input.height), 2), kThreads, 0, stream>>>(batch);
  BEV_RETURN_IF_ERROR(CheckLaunch("WriteTables"));
  ResizeRows<<<grid(input.width, CeilDiv(most_rows, int{ResizeTuning::kRows})), kThreads, 0,
               stream>>>(batch);
  BEV_RETURN_IF_ERROR(CheckLaunch("ResizeRows"));
  ResizeColumns<<<grid(input.width, input.height), kThreads, 0, stream>>>(batch, write);
  return CheckLaunch("ResizeColumns");
}

template <typename Write>
absl::Status Resize(absl::Span<const SourceImage> images, ImageSize input, Write write,
                    StreamContext context) {
  if (images.empty() || images.size() > size_t{kMaxCameras}) {
    return Invalid("images: got ", images.size(), "; give 1 to ", kMaxCameras);
  }
  for (int first = 0; first < static_cast<int>(images.size()); first += ResizeTuning::kImages) {
    BEV_RETURN_IF_ERROR(
        ResizeBatch(images.subspan(first, ResizeTuning::kImages), first, input, write, context));
  }
  return absl::OkStatus();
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
