#include "kernels/detail/cuda/copy.h"

#include <algorithm>
#include <vector>

#include "kernels/cuda/error.h"
#include "kernels/cuda/resources.h"
#include "tests/support/gpu.h"
#include "tests/support/status.h"

namespace bevserve {
namespace {

TEST(CudaCopyTest, CopiesOfAnyLengthAndAlignmentTouchOnlyTheirOwnBytes) {
  SKIP_WITHOUT_GPU();
  constexpr int kCopies = 40;  // more than one launch takes
  constexpr int64_t kRoom = 1 << 16;
  constexpr int64_t kBytes = kCopies * kRoom;
  const gpu::Stream stream = Must(gpu::MakeStream());
  const gpu::PinnedBuffer from = Must(gpu::MakePinned(kBytes));
  const gpu::PinnedBuffer to = Must(gpu::MakePinned(kBytes));
  for (int64_t i = 0; i < kBytes; ++i) from.get()[i] = static_cast<std::byte>(1 + i % 251);
  std::fill_n(to.get(), kBytes, std::byte{0});

  std::vector<std::byte> expected(kBytes);
  std::vector<ByteCopy> copies;
  for (int64_t i = 0; i < kCopies; ++i) {
    const int64_t start = i * kRoom + (i % 3 == 0 ? i : 0);
    const int64_t bytes = i * (i % 2 == 0 ? 1024 : 1001);
    copies.push_back({to.get() + start, from.get() + 16 * i, bytes});
    std::copy_n(from.get() + 16 * i, bytes, expected.begin() + start);
  }
  Must(gpu::CopyManyAsync(copies, stream.get()));
  Must(gpu::ToStatus(cudaStreamSynchronize(stream.get()), "copying"));
  EXPECT_TRUE(std::equal(expected.begin(), expected.end(), to.get()));
}

TEST(CudaCopyTest, WritesUpToItsLimitFromMemoryThatIsGoneByThen) {
  SKIP_WITHOUT_GPU();
  constexpr size_t kMost = gpu::kMostBytesWritten;
  const gpu::Stream stream = Must(gpu::MakeStream());
  const gpu::PinnedBuffer to = Must(gpu::MakePinned(kMost + 1));
  std::fill_n(to.get(), kMost + 1, std::byte{0});
  const auto write = [&](size_t count, std::byte value) {
    return gpu::WriteAsync(to.get(), std::vector(count, value), stream.get());
  };
  Must(write(kMost, std::byte{1}));
  Must(write(3, std::byte{2}));
  EXPECT_THAT(write(kMost + 1, std::byte{3}), IsRefused("too many"));
  Must(gpu::ToStatus(cudaStreamSynchronize(stream.get()), "writing"));
  EXPECT_EQ(std::count(to.get(), to.get() + 3, std::byte{2}), 3);
  EXPECT_EQ(std::count(to.get(), to.get() + kMost + 1, std::byte{1}), kMost - 3);
}

}  // namespace
}  // namespace bevserve
