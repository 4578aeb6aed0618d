#include "server/admission/start_rules.h"

#include <gtest/gtest.h>

#include <array>
#include <deque>

#include "server/model/model.h"

namespace bevserve {
namespace {

using enum StartRules::Verdict;

class StartRulesTest : public testing::Test {
 protected:
  static constexpr SlotKind kExpress{.is_express = true};

  StartRules::Verdict Arrive(const ModelHandle& model, SlotKind slot = {},
                             JobNeeds needs = {.most_running = 4}) {
    std::vector<OutputLease> leases = outputs_->TryReserve(std::array<int64_t, 1>{1});
    AdmittedJob& admitted =
        jobs_.emplace_back(Job{.frame = {.model = model}, .needs = needs}, std::move(leases.at(0)));
    rules_.NoteArrival(model.get());
    return rules_.TryStart(admitted, rules_.NewTicket(), slot);
  }

  const ModelHandle heavy_ = std::make_shared<Model>();
  const ModelHandle light_ = std::make_shared<Model>();
  StartRules rules_{/*host_bytes=*/100, /*device_bytes=*/std::array<int64_t, 2>{10, 10}};
  const std::unique_ptr<Backend> backend_ = MakeCpuBackend();
  const std::shared_ptr<OutputPool> outputs_ = std::make_shared<OutputPool>(*backend_, kMiB, [] {});
  std::deque<AdmittedJob> jobs_;
};

TEST_F(StartRulesTest, AModelsBacklogWaitsAndHoldsNoOtherModelBack) {
  for (int i = 0; i < 4; ++i) EXPECT_EQ(Arrive(heavy_), kStarted);
  EXPECT_EQ(Arrive(heavy_), kMustWait);
  EXPECT_EQ(Arrive(light_), kStarted);
  rules_.NoteFinished(heavy_.get());
  EXPECT_EQ(Arrive(heavy_), kStarted);
}

TEST_F(StartRulesTest, TheExpressLaneIsReservedOnlyWhileSeveralModelsAreInUse) {
  for (int i = 0; i < 3; ++i) EXPECT_EQ(Arrive(heavy_, kExpress), kStarted);
  EXPECT_EQ(Arrive(light_, kExpress), kStarted);
  EXPECT_EQ(Arrive(heavy_, kExpress), kMustWait);
  EXPECT_EQ(Arrive(heavy_), kStarted);
}

TEST_F(StartRulesTest, EachDeviceHasItsOwnBudgetAndAFrameOverItRunsAlone) {
  EXPECT_EQ(Arrive(heavy_, {.device = 0}, {.device_bytes = 99, .most_running = 4}), kStarted);
  EXPECT_EQ(Arrive(heavy_, {.device = 1}, {.device_bytes = 1, .most_running = 4}), kStarted);
  EXPECT_EQ(Arrive(heavy_, {.device = 0}, {.host_bytes = 7, .device_bytes = 1, .most_running = 4}),
            kNeedsMemory);
  EXPECT_EQ(rules_.host_memory().used(), 0);
}

}  // namespace
}  // namespace bevserve
