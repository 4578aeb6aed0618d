#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cpu/thread_pool.h"
#include "kernels/detail/packing/job.h"

namespace bevserve::cpu {

// The most memory that Pack() allocates while it runs.
int64_t PackScratchBytes(const PackingJob& job);

// Packs the grid `dense` into `buffer`, which has PackedBufferBytes(job).
void Pack(const PackingJob& job, const void* dense, std::byte* buffer, ThreadPool& threads);

}  // namespace bevserve::cpu
