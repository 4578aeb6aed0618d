#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "kernels/detail/packing/job.h"

namespace bevserve::gpu {

// The device memory that PackAsync() needs, which is 0 for a plain window. Makes no CUDA call.
int64_t PackScratchBytes(const PackingJob& job);

// Packs the grid `dense`, in device memory, to the bytes that cpu::Pack() gives. `buffer` is
// PackedBufferBytes(job) of pinned, mapped host memory, which the kernels write and never read; it
// is quickest if aligned to 128 bytes. `scratch` is aligned to 4 bytes, and may hold anything.
//
// Enqueues one to five kernels on `stream`, so it can be captured in a graph; neither allocates nor
// waits. The three arrays must outlive the work.
absl::Status PackAsync(const PackingJob& job, const void* dense, void* scratch, std::byte* buffer,
                       cudaStream_t stream);

}  // namespace bevserve::gpu
