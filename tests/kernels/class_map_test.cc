#include "kernels/detail/class_map/cpu.h"

#include "kernels/detail/class_map/cuda.h"
#include "tests/kernels/memory_fixture.h"

namespace bevserve {
namespace {

using testing::ElementsAre;

class ClassMapTest : public MemoryFixture {
 protected:
  std::vector<uint8_t> Reduce(const ScoreReduction& reduction, const std::vector<float>& values) {
    const void* scores = CopyOf(Values(values, reduction.dtype).bytes);
    auto* result = static_cast<uint8_t*>(Poisoned(reduction.result_bytes()));
    if (on_gpu()) {
      Must(gpu::ReduceScoresAsync(reduction, scores, result, nullptr));
    } else {
      cpu::ReduceScores(reduction, scores, result, threads_);
    }
    return ReadArray(result, reduction.result_bytes());
  }
};
INSTANTIATE_FOR_CPU_AND_CUDA(ClassMapTest);

TEST_P(ClassMapTest, ArgmaxGivesTheFirstOfTheBestAlongAnyAxis) {
  const std::vector<float> scores{-3, -1, -1, 5, -2, 4};
  for (const DType dtype : {DType::kFloat32, DType::kFloat16}) {
    EXPECT_THAT(Reduce({dtype, 2, 3, 1}, scores), ElementsAre(1, 0));
    EXPECT_THAT(Reduce({dtype, 1, 3, 2}, scores), ElementsAre(1, 1));
    EXPECT_THAT(Reduce({dtype, 1, 2, 3}, scores), ElementsAre(1, 0, 1));
  }
}

TEST_P(ClassMapTest, ArgmaxReachesClass255InEveryBlockOfCells) {
  constexpr int64_t kCells = 700;
  std::vector<float> scores(256 * kCells);
  std::vector<uint8_t> expected;
  for (int64_t cell = 0; cell < kCells; ++cell)
    scores[expected.emplace_back(cell % 256) * kCells + cell] = 1;
  EXPECT_EQ(Reduce({.classes = 256, .inner = kCells}, scores), expected);
}

TEST_P(ClassMapTest, AThresholdKeepsTheShapeAndExcludesItself) {
  EXPECT_THAT(
      Reduce({.classes = 2, .inner = 2, .is_argmax = false, .threshold = 0.5}, {0.5, 0.75, -1, 9}),
      ElementsAre(0, 1, 0, 1));
}

}  // namespace
}  // namespace bevserve
