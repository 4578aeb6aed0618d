#include "kernels/cuda/error.h"
#include "kernels/detail/cuda/launch.cuh"
#include "kernels/detail/image/cuda.h"
#include "kernels/geometry/resample.h"

namespace bevserve::gpu {
namespace {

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

}  // namespace

absl::Status EncodeColourAsync(const uint8_t* rgb, int cameras, ImageSize input, int stride,
                               float* features, cudaStream_t stream) {
  const int64_t count = cameras * (input.pixels() / stride / stride) * kColourChannels;
  EncodeColour<<<BlocksFor(count), kBlockSize, 0, stream>>>(rgb, input.width, stride, count,
                                                            features);
  return CheckLaunch("EncodeColour");
}

}  // namespace bevserve::gpu
