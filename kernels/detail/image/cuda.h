// Image steps on device memory. Each enqueues on the stream and does not wait; the pixels must
// outlive the work. Each gives the same bytes as its namesake in cpu.h.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "kernels/geometry/image.h"

namespace bevserve::gpu {

// The scratch that either resize needs. It depends on sizes and crops alone, and makes no CUDA
// call.
int64_t ResizeScratchBytes(absl::Span<const SourceImage> images, ImageSize input);

// Resizes and crops 1 to kMaxCameras images as Pillow does, into packed RGB
// [N,H,W,3]. `images` itself is host memory. Reads only the BytesRead() of each image, and fastest
// if its pixels and stride are multiples of 8. `scratch` may have any contents, is aligned to 16
// bytes, and must outlive the work.
absl::Status ResizeAsync(absl::Span<const SourceImage> images, ImageSize input, uint8_t* rgb,
                         void* scratch, cudaStream_t stream);

// The same resize, whose last pass writes a network's input, [N,3,H,W] or [N,H,W,3].
absl::Status ResizeAndNormaliseAsync(absl::Span<const SourceImage> images, ImageSize input,
                                     const Normalisation& normalisation, void* out, void* scratch,
                                     cudaStream_t stream);

// The colour encoder, from packed RGB [N,H,W,3] to [N,H/stride,W/stride,kColourChannels].
// `stride` must divide both sides.
absl::Status EncodeColourAsync(const uint8_t* rgb, int cameras, ImageSize input, int stride,
                               float* features, cudaStream_t stream);

}  // namespace bevserve::gpu
