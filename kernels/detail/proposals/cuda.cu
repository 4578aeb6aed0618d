#include <array>

#include "kernels/cuda/error.h"
#include "kernels/detail/cuda/launch.cuh"
#include "kernels/detail/proposals/cuda.h"

namespace bevserve::gpu {
namespace {

constexpr int kProposalThreads = 1024;

// One block. A row's place is how many rows beat it. Those that are dropped rank last, and write
// the zeros.
__global__ void __launch_bounds__(kProposalThreads)
    SelectProposals(const __grid_constant__ ProposalJob job, Box* boxes, ProposalReport* report) {
  constexpr float kDropped = -1;
  __shared__ std::array<float, kMaxProposals> scores;
  const auto read = [&](int index) { return LoadAsFloat(job.rows, job.dtype, index); };
  const auto thread = static_cast<int>(threadIdx.x);
  for (int row = thread; row < job.count; row += kProposalThreads) {
    const Box box = ReadProposal(row, read);
    scores[row] = KeepsProposal(job.rules, box, *report) ? box.score : kDropped;
  }
  __syncthreads();
  for (int row = thread; row < job.count; row += kProposalThreads) {
    const float score = scores[row];
    int place = 0;
    int kept = 0;
    for (int other = 0; other < job.count; ++other) {
      const float others = scores[other];
      place += others > score || (others == score && other < row) ? 1 : 0;
      kept += others != kDropped ? 1 : 0;
    }
    boxes[place] = score == kDropped ? Box{} : ProposalAsReported(job, ReadProposal(row, read));
    if (row == 0) report->count = kept;
  }
}

}  // namespace

absl::Status SelectProposalsAsync(const ProposalJob& job, Box* boxes, ProposalReport* report,
                                  cudaStream_t stream) {
  SelectProposals<<<1, kProposalThreads, 0, stream>>>(job, boxes, report);
  return CheckLaunch("SelectProposals");
}

}  // namespace bevserve::gpu
