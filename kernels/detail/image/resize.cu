// The resize is three launches for up to eight images: the weights, the horizontal pass, which also
// converts to RGB, and the vertical pass, which also normalises. The weights have their own launch
// because they need fp64, which is too slow on most GPUs for every block to repeat.
#include <algorithm>

#include "kernels/cuda/error.h"
#include "kernels/detail/cuda/launch.cuh"
#include "kernels/detail/image/cuda.h"
#include "kernels/detail/image/resize_plan.h"
#include "kernels/detail/image/resize_threads.h"
#include "kernels/limits.h"

namespace bevserve::gpu {
namespace {

constexpr int kThreads = ResizeTuning::kThreads;

__device__ ResizeThread ThisThread() {
  // With the range known, dividing the index is a shift.
  const unsigned index = threadIdx.x;
  __builtin_assume(index < kThreads);
  return {static_cast<int>(blockIdx.x), static_cast<int>(blockIdx.y), static_cast<int>(index)};
}

// The kernels take their job from blockIdx.z.
__global__ void WriteTables(const __grid_constant__ ResizePlan plan) {
  const ResizeJob& job = plan.jobs[blockIdx.z];
  WriteTaps(plan, blockIdx.y == 0 ? job.horizontal : job.vertical,
            static_cast<int>(GlobalThread()));
}

__global__ void __launch_bounds__(kThreads, ResizeTuning::kResidentBlocks)
    ResizeRows(const __grid_constant__ ResizePlan plan) {
  __shared__ SourceTile tile;
  HorizontalPass pass(plan, plan.jobs[blockIdx.z], ThisThread());
  const WordWindow words = pass.block_words();
  for (int start = words.first; start < words.end; start += ResizeTuning::kTileWords) {
    if (start > words.first) __syncthreads();
    pass.Convert(start, tile);
    __syncthreads();
    pass.Filter(start, tile);
  }
  pass.Store();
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
__global__ void __launch_bounds__(kThreads)
    ResizeColumns(const __grid_constant__ ResizePlan plan, int first_camera, Write write) {
  VerticalPass(plan, plan.jobs[blockIdx.z], ThisThread(),
               [&](int pixel, Rgb value) { write(first_camera + blockIdx.z, pixel, value); });
}

template <typename Write>
absl::Status Resize(absl::Span<const SourceImage> images, ImageSize input, Write write,
                    void* scratch, cudaStream_t stream) {
  if (images.empty() || images.size() > size_t{kMaxCameras}) {
    return Invalid("images: got ", images.size(), "; give 1 to ", kMaxCameras);
  }
  if (scratch == nullptr || reinterpret_cast<uintptr_t>(scratch) % alignof(WordWeights) != 0) {
    return Invalid("scratch: give ResizeScratchBytes() of device memory, aligned to 16 bytes");
  }
  // The batches run one after another, so they share the scratch.
  for (int first = 0; first < static_cast<int>(images.size()); first += ResizeTuning::kImages) {
    const absl::Span<const SourceImage> batch = images.subspan(first, ResizeTuning::kImages);
    const ResizePlan plan(batch, input, scratch);
    const auto grid = [&](int x, int y) { return dim3(x, y, static_cast<unsigned>(batch.size())); };
    const int table_blocks = BlocksOf(std::max(input.width, input.height), kThreads);
    WriteTables<<<grid(table_blocks, 2), kThreads, 0, stream>>>(plan);
    BEV_RETURN_IF_ERROR(CheckLaunch("WriteTables"));
    const int column_blocks = plan.pitch / ResizeTuning::kColumns;
    ResizeRows<<<grid(column_blocks, plan.row_blocks), kThreads, 0, stream>>>(plan);
    BEV_RETURN_IF_ERROR(CheckLaunch("ResizeRows"));
    const int output_blocks = BlocksOf(input.height, ResizeTuning::kOutputRows);
    ResizeColumns<<<grid(column_blocks, output_blocks), kThreads, 0, stream>>>(plan, first, write);
    BEV_RETURN_IF_ERROR(CheckLaunch("ResizeColumns"));
  }
  return absl::OkStatus();
}

}  // namespace

int64_t ResizeScratchBytes(absl::Span<const SourceImage> images, ImageSize input) {
  int64_t bytes = 0;
  for (size_t first = 0; first < images.size(); first += ResizeTuning::kImages) {
    const ResizePlan plan(images.subspan(first, ResizeTuning::kImages), input, nullptr);
    bytes = std::max(bytes, plan.scratch_bytes);
  }
  return bytes;
}

absl::Status ResizeAsync(absl::Span<const SourceImage> images, ImageSize input, uint8_t* rgb,
                         void* scratch, cudaStream_t stream) {
  return Resize(images, input, WriteRgb{reinterpret_cast<Rgb*>(rgb), input.pixels()}, scratch,
                stream);
}

absl::Status ResizeAndNormaliseAsync(absl::Span<const SourceImage> images, ImageSize input,
                                     const Normalisation& normalisation, void* out, void* scratch,
                                     cudaStream_t stream) {
  const Strides strides = StridesOf({1, 3, static_cast<int>(input.pixels())}, normalisation.layout);
  if (normalisation.dtype == DType::kFloat32) {
    return Resize(images, input,
                  WriteNormalised<float>{static_cast<float*>(out), strides, normalisation}, scratch,
                  stream);
  }
  return Resize(images, input,
                WriteNormalised<__half>{static_cast<__half*>(out), strides, normalisation}, scratch,
                stream);
}

}  // namespace bevserve::gpu
