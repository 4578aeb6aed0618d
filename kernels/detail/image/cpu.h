#pragma once

#include <cstdint>

#include "absl/types/span.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/geometry/image.h"

namespace bevserve::cpu {

// Resizes and crops each image as Pillow does, into packed RGB [N,H,W,3]. Reads
// only the BytesRead() of each.
void Resize(absl::Span<const SourceImage> images, ImageSize input, uint8_t* rgb,
            ThreadPool& threads);

// The same resize, written straight out as a network's input, [N,3,H,W] or [N,H,W,3].
void ResizeAndNormalise(absl::Span<const SourceImage> images, ImageSize input,
                        const Normalisation& normalisation, void* out, ThreadPool& threads);

// The colour encoder, from packed RGB [N,H,W,3] to [N,H/stride,W/stride,kColourChannels].
// `stride` must divide both sides.
void EncodeColour(const uint8_t* rgb, int cameras, ImageSize input, int stride, float* features,
                  ThreadPool& threads);

}  // namespace bevserve::cpu
