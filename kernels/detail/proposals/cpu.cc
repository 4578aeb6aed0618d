#include "kernels/detail/proposals/cpu.h"

#include <algorithm>
#include <functional>

#include "kernels/detail/cpu/scalar.h"

namespace bevserve::cpu {

ProposalReport SelectProposals(const ProposalJob& job, Box* boxes) {
  const auto read = [&](int index) { return LoadAsFloat(job.rows, job.dtype, index); };
  ProposalReport report;
  for (int row = 0; row < job.count; ++row) {
    const Box box = ReadProposal(row, read);
    if (KeepsProposal(job.rules, box, report)) boxes[report.count++] = ProposalAsReported(job, box);
  }
  std::ranges::stable_sort(boxes, boxes + report.count, std::greater(), &Box::score);
  std::fill(boxes + report.count, boxes + job.count, Box{});
  return report;
}

}  // namespace bevserve::cpu
