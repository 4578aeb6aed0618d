#include <gmock/gmock.h>

#include <vector>

#include "server/pipeline/budget.h"
#include "server/pipeline/rota.h"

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

TEST(RotaTest, HostsTakeTurnsAndSoDoTheirConnections) {
  Rota<int> rota;
  for (const int item : {1, 2, 3}) rota.Push({"a", "a:0"}, item);
  rota.Push({"a", "a:1"}, 4);
  for (const int item : {5, 6}) rota.Push({"b", "b:0"}, item);
  std::vector<int> order;
  while (rota.size() > 0) order.push_back(rota.Pop());
  EXPECT_THAT(order, testing::ElementsAre(1, 5, 4, 6, 2, 3));
}

}  // namespace
}  // namespace bevserve
