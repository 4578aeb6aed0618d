#include <algorithm>
#include <array>

#include "kernels/cuda/error.h"
#include "kernels/detail/cuda/canary.h"
#include "kernels/detail/cuda/launch.cuh"
#include "kernels/limits.h"
#include "kernels/status_macros.h"

namespace bevserve::gpu {
namespace {

using CanaryImages = std::array<CanaryImage, kMaxCameras>;

// A warp has a canary: blockIdx.x chooses the image, and blockIdx.y the start of its first row or
// the end of its last. This is the thread's byte, or null in a row that is too short for it.
__device__ uint8_t* CanaryByte(const CanaryImages& images) {
  const CanaryImage& image = images[blockIdx.x];
  const auto lane = static_cast<int>(threadIdx.x);
  if (lane >= image.row_bytes) return nullptr;
  if (blockIdx.y == 0) return image.pixels + lane;
  return image.pixels + (image.rows - 1) * image.row_stride + image.row_bytes - 1 - lane;
}

// It jumps about as no photograph does.
__device__ uint8_t CanaryValue() { return static_cast<uint8_t>(threadIdx.x * 157 + 59); }

__global__ void PlantCanaries(const __grid_constant__ CanaryImages images) {
  if (uint8_t* byte = CanaryByte(images)) *byte = CanaryValue();
}

__global__ void FindCanaries(const __grid_constant__ CanaryImages images, int32_t* survived) {
  const uint8_t* byte = CanaryByte(images);
  if (__all_sync(kWholeWarp, byte == nullptr || *byte == CanaryValue()) != 0 && threadIdx.x == 0)
    *survived = 1;
}

template <typename Kernel, typename... Arguments>
absl::Status LaunchOnCanaries(Kernel kernel, absl::Span<const CanaryImage> images,
                              cudaStream_t stream, Arguments... arguments) {
  CanaryImages by_value{};
  if (images.size() > by_value.size()) return Invalid(images.size(), " images are too many");
  std::copy(images.begin(), images.end(), by_value.begin());
  kernel<<<dim3(images.size(), 2), kWarpSize, 0, stream>>>(by_value, arguments...);
  return CheckLaunch("Canaries");
}

}  // namespace

absl::Status PlantCanariesAsync(absl::Span<const CanaryImage> images, cudaStream_t stream) {
  return LaunchOnCanaries(PlantCanaries, images, stream);
}

absl::Status FindCanariesAsync(absl::Span<const CanaryImage> images, int32_t* survived,
                               cudaStream_t stream) {
  return LaunchOnCanaries(FindCanaries, images, stream, survived);
}

}  // namespace bevserve::gpu
