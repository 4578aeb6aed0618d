#pragma once

#include <cuda_runtime_api.h>

#include "absl/status/status.h"
#include "kernels/detail/proposals/job.h"

namespace bevserve::gpu {

// As cpu::SelectProposals(), for 1 to kMaxProposals rows and `boxes` in device memory. Enqueues on
// `stream`, and neither allocates nor waits. `report` is cleared memory that the device can write,
// such as pinned memory.
absl::Status SelectProposalsAsync(const ProposalJob& job, Box* boxes, ProposalReport* report,
                                  cudaStream_t stream);

}  // namespace bevserve::gpu
