// Only kernels_test_75 has this.
#include "kernels/cuda/strip_plan.h"
#include "tests/kernels/pool_cases.h"

namespace bevserve {
namespace {

TEST(CudaOldestTest, IsOfferedNoStrips) {
  SKIP_WITHOUT_GPU();
  EXPECT_FALSE(gpu::CanPoolStrips(OneCrowdedCell(1, kHalf).projection, 64));
}

}  // namespace
}  // namespace bevserve
