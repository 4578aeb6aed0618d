#include "kernels/detail/cuda/canary.h"

#include <algorithm>
#include <vector>

#include "kernels/cuda/error.h"
#include "kernels/cuda/resources.h"
#include "tests/support/gpu.h"
#include "tests/support/status.h"

namespace bevserve {
namespace {

TEST(CudaCanaryTest, SurvivesInAnyImageThatIsSkippedOrCutShort) {
  SKIP_WITHOUT_GPU();
  constexpr int kRows = 5;
  constexpr int64_t kStride = 128;
  constexpr int64_t kBytes = kRows * kStride;
  const gpu::PinnedBuffer memory = Must(gpu::MakePinned(2 * kBytes + sizeof(int32_t)));
  auto* const pixels = reinterpret_cast<uint8_t*>(memory.get());
  auto* const survived = reinterpret_cast<int32_t*>(pixels + 2 * kBytes);
  const std::vector<gpu::CanaryImage> images{{pixels, kStride, 100, kRows},
                                             {pixels + kBytes, kStride, 7, kRows}};
  // Writes all but the bytes from `first` up to `end`.
  const auto finds_gap = [&](int64_t first, int64_t end) {
    *survived = 0;
    Must(gpu::PlantCanariesAsync(images, nullptr));
    Must(gpu::ToStatus(cudaDeviceSynchronize(), "planting"));
    std::fill(pixels, pixels + first, 59);
    std::fill(pixels + end, pixels + 2 * kBytes, 59);
    Must(gpu::FindCanariesAsync(images, survived, nullptr));
    Must(gpu::ToStatus(cudaDeviceSynchronize(), "finding"));
    return *survived == 1;
  };
  EXPECT_FALSE(finds_gap(0, 0));
  EXPECT_TRUE(finds_gap(0, kBytes));
  EXPECT_TRUE(finds_gap(kBytes, 2 * kBytes));
  EXPECT_TRUE(finds_gap(kBytes - kStride, kBytes));
}

}  // namespace
}  // namespace bevserve
