#pragma once

#include "kernels/detail/proposals/job.h"

namespace bevserve::cpu {

// Writes the boxes that are kept by falling score, and equal ones in the head's order. Fills the
// rest of the `job.count` rows with zeros.
ProposalReport SelectProposals(const ProposalJob& job, Box* boxes);

}  // namespace bevserve::cpu
