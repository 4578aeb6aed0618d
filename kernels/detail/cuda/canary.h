// Proves that something wrote an image: a pattern goes into its first and last rows beforehand, and
// must be gone afterwards. Both calls enqueue on `stream`, and neither allocates nor waits.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "absl/status/status.h"
#include "absl/types/span.h"

namespace bevserve::gpu {

// One plane of an image, in device memory.
struct CanaryImage {
  uint8_t* pixels = nullptr;
  int64_t row_stride = 0;
  int row_bytes = 0;
  int rows = 0;
};

// Up to kMaxCameras images.
absl::Status PlantCanariesAsync(absl::Span<const CanaryImage> images, cudaStream_t stream);

// Sets `*survived` to 1 if any row still has its pattern, and otherwise leaves it alone.
absl::Status FindCanariesAsync(absl::Span<const CanaryImage> images, int32_t* survived,
                               cudaStream_t stream);

}  // namespace bevserve::gpu
