#include "server/admission/frame_queue.h"

#include <gtest/gtest.h>

#include <latch>
#include <thread>

#include "server/model/model.h"
#include "tests/support/status.h"

namespace bevserve {
namespace {

// The polling either ends all the time, or never by itself.
class PollingTest : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(, PollingTest, testing::Values(1, 1'000'000'000));

TEST_P(PollingTest, EachOfABurstOfJobsGetsAThreadAndClosingEndsThemAll) {
  constexpr int kThreads = 3;
  constexpr int kBursts = 100;
  const auto backend = MakeCpuBackend();
  const auto outputs = std::make_shared<OutputPool>(*backend, 64 * kMiB, [] {});
  const ModelHandle model = std::make_shared<Model>();
  FrameQueue queue({}, std::array<int64_t, 1>{}, std::chrono::microseconds(GetParam()));
  std::atomic<int> done = 0;
  std::vector<std::thread> threads(kThreads);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      while (std::optional<AdmittedJob> next = queue.Pop()) next->job.done(FrameResult{});
    });
  }
  for (int burst = 0; burst < kBursts; ++burst) {
    // No job ends until all have begun, so a lost wake-up stops the test.
    const auto together = std::make_shared<std::latch>(kThreads + 1);
    for (int left = kThreads; left > 0;) {
      const auto place = burst % 3 == 0 ? Must(queue.TryKeepPlace({})) : nullptr;
      std::vector<Job> jobs(std::min(left, 1 + burst % 2));
      for (Job& job : jobs) {
        job.frame.model = model;
        job.needs.most_running = kThreads * kBursts;
        job.done = [&done, together](const auto& /*result*/) {
          ++done;
          together->arrive_and_wait();
        };
      }
      left -= static_cast<int>(jobs.size());
      Must(queue.TryPush(jobs, BatchBytes(jobs), *outputs, {.place = place.get()}));
    }
    together->arrive_and_wait();
  }
  queue.Close(absl::UnavailableError("the test is over"));
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(done, kThreads * kBursts);
}

}  // namespace
}  // namespace bevserve
