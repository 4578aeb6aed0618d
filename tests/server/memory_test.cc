// Memory that is kept from frame to frame: cached plans, and buffers.
#include <array>

#include "server/admission/output_pool.h"
#include "server/core/size_class.h"
#include "server/steps/pool/plan_cache.h"
#include "tests/support/status.h"

namespace bevserve {
namespace {

// Asks as a lane does, and says whether the plan was there.
bool Use(PlanCache& cache, const std::string& key, int64_t bytes = 100) {
  if (cache.Find(key) != nullptr) return true;
  cache.Offer(key, std::make_shared<PoolPlan>(PoolPlan{.bytes = bytes - std::ssize(key)}));
  return false;
}

TEST(PlanCacheTest, OneOffPlansStayInBudgetAndSpareAFixedRigs) {
  PlanCache cache(1000);
  EXPECT_FALSE(Use(cache, "fixed"));
  EXPECT_TRUE(Use(cache, "fixed"));
  for (int i = 0; i < 500; ++i) {
    ASSERT_FALSE(Use(cache, std::to_string(i), 100 + 2 * i));
    ASSERT_LE(cache.stats().bytes, 1000);
  }
  EXPECT_TRUE(Use(cache, "fixed"));
  EXPECT_EQ(cache.stats().hits, 2);
  EXPECT_EQ(cache.stats().misses, 501);
}

TEST(PlanCacheTest, KeepsFewOneOffPlansHoweverLargeItsBudget) {
  PlanCache cache(1'000'000);
  for (int i = 0; i < 500; ++i) Use(cache, std::to_string(i));
  EXPECT_EQ(cache.stats().plans, PlanCache::kMostOnProbation);
}

TEST(PlanCacheTest, RigsThatAreGoneMakeWayForNewOnes) {
  PlanCache cache(1000);
  for (int i = 0; i < 50; ++i) {
    Use(cache, std::to_string(i));
    ASSERT_TRUE(Use(cache, std::to_string(i))) << i;
  }
  EXPECT_FALSE(Use(cache, "0"));
}

TEST(PlanCacheTest, AnEvictedPlanLivesWhileItIsInUse) {
  PlanCache cache(100);
  const auto plan = std::make_shared<PoolPlan>(PoolPlan{.bytes = 90});
  cache.Offer("a", plan);
  EXPECT_EQ(plan.use_count(), 2);
  Use(cache, "b");
  EXPECT_EQ(plan.use_count(), 1);
}

TEST(PlanCacheTest, NoBudgetKeepsNothing) {
  PlanCache cache(0);
  Use(cache, "a");
  EXPECT_FALSE(Use(cache, "a"));
}

TEST(SizeClassTest, WastesAtMostAnEighth) {
  for (int64_t bytes = 40'000; bytes < int64_t{1} << 34; bytes = bytes * 11 / 10) {
    EXPECT_THAT(SizeClass(bytes),
                testing::AllOf(testing::Ge(bytes), testing::Le(bytes + bytes / 8)));
  }
}

TEST(BufferCacheTest, GivesBackOnlyWhatHasBeenIdleForLong) {
  const std::unique_ptr<Backend> backend = MakeCpuBackend();
  BufferCache cache(*backend);
  const auto use = [&](int64_t bytes) { cache.Return(bytes, Must(cache.Take(bytes, 99 * kMiB))); };
  for (const int64_t mebibytes : {1, 2, 4}) use(mebibytes * kMiB);
  const Clock::time_point cutoff = Clock::now();
  use(4 * kMiB);
  cache.Trim(5 * kMiB, cutoff);
  EXPECT_THAT(cache.stats(), testing::FieldsAre(5 * kMiB, 3));
}

TEST(ThreadPoolTest, RunningOutOfMemoryOnAnyThreadReachesTheCaller) {
  cpu::ThreadPool threads(3);
  EXPECT_THROW(threads.ParallelFor(100, [](int64_t /*i*/) { throw std::bad_alloc(); }),
               std::bad_alloc);
  std::atomic<int64_t> sum = 0;
  threads.ParallelFor(100, [&](int64_t i) { sum += i; });
  EXPECT_EQ(sum, 4950);
}

TEST(ThreadPoolTest, ABackgroundLoopEndsWhenJoinedEvenWithNoHelpers) {
  for (const int count : {1, 3}) {
    cpu::ThreadPool threads(count);
    std::atomic<int64_t> sum = 0;
    cpu::ThreadPool::BackgroundLoop loop(threads, 100, [&](int64_t i) { sum += i; });
    loop.Join();
    EXPECT_EQ(sum, 4950);
  }
}

class OutputPoolTest : public testing::Test {
 protected:
  std::byte* UseOnce(int64_t bytes) {
    return Must(pool_->TryReserve(std::array{bytes}).at(0).Acquire());
  }

  std::unique_ptr<Backend> backend_ = MakeCpuBackend();
  int releases_ = 0;
  std::shared_ptr<OutputPool> pool_ =
      std::make_shared<OutputPool>(*backend_, 4 * kMiB, [this] { ++releases_; });
};

TEST_F(OutputPoolTest, ReservesAllOrNothingWithoutAllocating) {
  EXPECT_TRUE(pool_->TryReserve(std::array{3 * kMiB, 2 * kMiB}).empty());
  const std::vector<OutputLease> leases = pool_->TryReserve(std::array{3 * kMiB, kMiB});
  EXPECT_EQ(leases.size(), 2);
  EXPECT_THAT(pool_->stats(), testing::FieldsAre(4 * kMiB, 0, 0));
}

TEST_F(OutputPoolTest, ReusesBuffersAndFreesIdleOnesToStayInBudget) {
  const std::byte* first = UseOnce(3 * kMiB);
  EXPECT_EQ(UseOnce(3 * kMiB - 1), first);
  UseOnce(2 * kMiB);
  EXPECT_THAT(pool_->stats(), testing::FieldsAre(0, 2 * kMiB, 2));
}

TEST_F(OutputPoolTest, ALeaseTakesOneBufferHoweverOftenItsFrameRuns) {
  std::vector<OutputLease> leases = pool_->TryReserve(std::array{kMiB});
  EXPECT_EQ(Must(leases[0].Acquire()), Must(leases[0].Acquire()));
  EXPECT_THAT(pool_->stats(), testing::FieldsAre(kMiB, kMiB, 1));
}

TEST_F(OutputPoolTest, ALeaseEndsWithTheLastCopyOfItsCord) {
  std::vector<OutputLease> leases = pool_->TryReserve(std::array{kMiB});
  const std::byte* buffer = Must(leases[0].Acquire());
  absl::Cord cord = std::move(leases[0]).IntoCord();
  EXPECT_EQ(static_cast<const void*>(cord.Flatten().data()), buffer);
  absl::Cord copy = cord;
  leases.clear();
  cord.Clear();
  EXPECT_EQ(releases_, 0);
  copy.Clear();
  EXPECT_EQ(releases_, 1);
  EXPECT_EQ(pool_->stats().reserved_bytes, 0);
}

}  // namespace
}  // namespace bevserve
