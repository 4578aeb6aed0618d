#include <limits>

#include "kernels/detail/proposals/cpu.h"
#include "kernels/detail/proposals/cuda.h"
#include "tests/kernels/memory_fixture.h"

namespace bevserve {
namespace {

class ProposalsTest : public MemoryFixture {
 protected:
  struct Selected {
    ProposalReport report;
    std::vector<float> x;  // of every row of the output
  };

  // Each row is a unit box with this score, whose x is its index plus `x`.
  Selected Select(const std::vector<float>& scores, float x = 1) {
    std::vector<float> values;
    for (const float score : scores)
      values.insert(values.end(), {x++, 0, 0, 1, 1, 1, 0, 0, 0, score, 0});
    const ProposalJob job{.rules = {.classes = 1, .score_threshold = 0.25},
                          .rows = CopyOf(Values(values, DType::kFloat32).bytes),
                          .count = static_cast<int>(scores.size())};
    auto* boxes = static_cast<Box*>(Poisoned(scores.size() * sizeof(Box)));
    auto* report = Cleared<ProposalReport>();
    if (on_gpu()) {
      Must(gpu::SelectProposalsAsync(job, boxes, report, nullptr));
    } else {
      *report = cpu::SelectProposals(job, boxes);
    }
    Selected selected{ReadArray(report, 1)[0], {}};
    for (const Box& box : ReadArray(boxes, scores.size())) selected.x.push_back(box.x);
    return selected;
  }
};
INSTANTIATE_FOR_CPU_AND_CUDA(ProposalsTest);

TEST_P(ProposalsTest, TheBestComeFirstAndTheRestOfTheRowsAreZeros) {
  const Selected found = Select({0.5, 0.25, 1, 0, 0.5});
  EXPECT_EQ(found.report.count, 3);
  EXPECT_THAT(found.x, testing::ElementsAre(3, 1, 5, 0, 0));
}

TEST_P(ProposalsTest, TheMostRowsKeepTheirOrderInATie) {
  const Selected found = Select(std::vector<float>(kMaxProposals, 0.5));
  EXPECT_EQ(found.report.count, kMaxProposals);
  for (int row = 0; row < kMaxProposals; ++row) ASSERT_EQ(found.x[row], row + 1);
}

TEST_P(ProposalsTest, NaNIsAFaultInAScoreOrInARowThatPasses) {
  constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
  const Selected found = Select({kNaN, 0.5});
  EXPECT_EQ(found.report.non_finite, 1);
  EXPECT_THAT(found.x, testing::ElementsAre(2, 0));
  EXPECT_EQ(Select({0.5}, kNaN).report.non_finite, 1);
  EXPECT_EQ(Select({0.1F}, kNaN).report.non_finite, 0);
}

}  // namespace
}  // namespace bevserve
