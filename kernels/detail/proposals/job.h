// Turns the rows that a head has decoded itself, its proposals, into the output `boxes`.
// cpu::SelectProposals() and gpu::SelectProposalsAsync() carry it out, and give the same bytes.
#pragma once

#include <cstdint>

#include "kernels/detail/boxes/candidate.h"

namespace bevserve {

// A block keeps a score for each in its shared memory.
inline constexpr int kMaxProposals = 4096;

struct ProposalRules {
  int classes = 0;
  float score_threshold = 0;  // not below 0
  CentreRange range;
  bool is_v0 = false;     // see BoxConvention
  float z_to_centre = 0;  // as a share of the box's height
};

struct ProposalJob {
  ProposalRules rules;
  const void* rows = nullptr;  // [count,Box::kColumns]
  DType dtype = DType::kFloat32;
  int count = 0;
  float velocity_scale = 1;
};

// Each fault is set to 1 if a row has it. Under the threshold, only a row's score is looked at.
struct ProposalReport {
  int32_t count = 0;
  int32_t non_finite = 0;
  int32_t bad_score = 0;
  int32_t bad_class = 0;
  int32_t bad_size = 0;
};

// read(i) gives element i of the rows as a float.
template <typename Read>
BEV_HOST_DEVICE Box ReadProposal(int row, Read read) {
  const auto at = [&](int column) { return read(row * Box::kColumns + column); };
  return {at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7), at(8), at(9), at(10)};
}

// Whether the output has this row. It notes any fault in `report`.
BEV_HOST_DEVICE inline bool KeepsProposal(const ProposalRules& rules, const Box& box,
                                          ProposalReport& report) {
  const auto fault = [](int32_t& flag) {
    flag = 1;
    return false;
  };
  if (!std::isfinite(box.score)) return fault(report.non_finite);
  if (box.score < 0 || box.score > 1) return fault(report.bad_score);
  if (box.score <= rules.score_threshold) return false;
  if (!IsFinite(box) || !std::isfinite(box.label)) return fault(report.non_finite);
  if (box.label < 0 || box.label >= static_cast<float>(rules.classes) ||
      box.label != std::floor(box.label))
    return fault(report.bad_class);
  if (box.length < 0 || box.width < 0 || box.height < 0) return fault(report.bad_size);
  return Contains(rules.range, box);
}

BEV_HOST_DEVICE inline Box ProposalAsReported(const ProposalJob& job, Box box) {
  if (job.rules.is_v0) {
    const float length = box.width;
    box.width = box.length;
    box.length = length;
    box.yaw = YawFromV0(box.yaw);
  }
  box.z += job.rules.z_to_centre * box.height;
  box.vx *= job.velocity_scale;
  box.vy *= job.velocity_scale;
  return box;
}

}  // namespace bevserve
