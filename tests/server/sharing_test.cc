#include <gmock/gmock.h>

#include <vector>

#include "server/admission/fair_queue.h"
#include "server/admission/memory_budget.h"
#include "server/core/budget.h"

namespace bevserve {
namespace {

TEST(BudgetTest, OneConnectionOrHostCannotTakeItAll) {
  Budget budget(32);
  std::vector<Budget::Charge> held;
  const auto take = [&](const Sender& sender) {
    std::optional<Budget::Charge> charge = budget.TryCharge(sender, 1);
    if (!charge) return false;
    held.push_back(*std::move(charge));
    return true;
  };
  while (take({"greedy", "greedy:0"})) {
  }
  EXPECT_EQ(budget.used(), 24);
  for (int port = 1; take({"greedy", "greedy:" + std::to_string(port)}); ++port) {
  }
  EXPECT_EQ(budget.used(), 28);
  EXPECT_TRUE(take({"polite", "polite:0"}));
  held.clear();
  EXPECT_EQ(budget.used(), 0);
}

TEST(BudgetTest, AFirstChargeMayTakeAllAndComesBackInParts) {
  Budget budget(10);
  EXPECT_FALSE(budget.TryCharge({"a", "a:0"}, 11).has_value());
  Budget::Charge all = budget.TryCharge({"a", "a:0"}, 10).value_or(Budget::Charge());
  EXPECT_EQ(budget.used(), 10);
  all.Split(3).Release();
  EXPECT_EQ(budget.used(), 7);
  all.Release();
  EXPECT_TRUE(budget.TryCharge({"a", "a:0"}, 10).has_value());
}

TEST(MemoryBudgetTest, SmallRequestsOvertakeALargeOneButCannotStarveIt) {
  MemoryBudget budget(10);
  const auto charge = [&](int64_t bytes) { return budget.TryCharge(budget.NewTicket(), bytes); };
  std::optional<MemoryBudget::Charge> running = charge(5);
  const uint64_t large = budget.NewTicket();
  EXPECT_FALSE(budget.TryCharge(large, 8).has_value());
  const std::optional<MemoryBudget::Charge> small = charge(2);
  EXPECT_TRUE(small.has_value());
  EXPECT_FALSE(charge(1).has_value());
  running.reset();
  EXPECT_FALSE(charge(1).has_value());
  EXPECT_TRUE(budget.TryCharge(large, 8).has_value());
  EXPECT_TRUE(charge(8).has_value());
}

TEST(MemoryBudgetTest, AWaiterThatLeavesHoldsNobodyBack) {
  MemoryBudget budget(10);
  const MemoryBudget::Charge running = budget.Record(5);
  const uint64_t large = budget.NewTicket();
  EXPECT_FALSE(budget.TryCharge(large, 10).has_value());
  budget.Withdraw(large);
  EXPECT_TRUE(budget.TryCharge(budget.NewTicket(), 5).has_value());
}

std::vector<int> PopAll(FairQueue<int>& queue, int refused) {
  std::vector<int> order;
  while (const std::optional<int> item = queue.PopFirst([&](int next) { return next != refused; }))
    order.push_back(*item);
  return order;
}

FairQueue<int> ThreeConnections() {
  FairQueue<int> queue;
  for (const int item : {1, 2, 3}) queue.Push({"model", "a", "a:0"}, item);
  queue.Push({"model", "a", "a:1"}, 4);
  for (const int item : {5, 6}) queue.Push({"model", "b", "b:0"}, item);
  return queue;
}

TEST(FairQueueTest, HostsTakeTurnsAndSoDoTheirConnections) {
  FairQueue<int> queue = ThreeConnections();
  EXPECT_THAT(PopAll(queue, 0), testing::ElementsAre(1, 5, 4, 6, 2, 3));
}

TEST(FairQueueTest, ModelsTakeTurnsEvenOnOneConnection) {
  FairQueue<int> queue;
  for (const int item : {1, 2, 3}) queue.Push({"heavy", "a", "a:0"}, item);
  for (const int item : {4, 5}) queue.Push({"light", "a", "a:0"}, item);
  EXPECT_THAT(PopAll(queue, 0), testing::ElementsAre(1, 4, 2, 5, 3));
}

TEST(FairQueueTest, AnItemThatMustWaitHoldsBackOnlyItsOwnConnection) {
  FairQueue<int> queue = ThreeConnections();
  EXPECT_THAT(PopAll(queue, 1), testing::ElementsAre(4, 5, 6));
  EXPECT_THAT(PopAll(queue, 0), testing::ElementsAre(1, 2, 3));
}

}  // namespace
}  // namespace bevserve
