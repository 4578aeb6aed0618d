// A 10 Hz camera on a simulated link, with only the window between them.
#include "client/cpp/live_window.h"

#include <gtest/gtest.h>

#include <optional>

namespace bevserve::client {
namespace {

struct Outcome {
  double oldest_answer_seconds = 0;
  int answers = 0;
};

// For 1,000 frames, counting from the hundredth. Times are in milliseconds.
Outcome Simulate(int to_transmit, int round_trip) {
  struct Sent {
    int taken;
    int sent;
    int answered;
    int count;
  };
  LiveWindow window;
  std::deque<Sent> under_way;
  std::optional<int> waiting;  // when it was taken
  int link_is_free = 0;
  Outcome outcome;
  for (int now = 0; now < 100'000; ++now) {
    if (now % 100 == 0) waiting = now;
    if (!under_way.empty() && under_way.front().answered == now) {
      const Sent frame = under_way.front();
      window.NoteAnswer((now - frame.sent) / 1e3, frame.count);
      under_way.pop_front();
      if (frame.taken >= 10'000) {
        outcome = {std::max(outcome.oldest_answer_seconds, (now - frame.taken) / 1e3),
                   outcome.answers + 1};
      }
    }
    if (!waiting || std::ssize(under_way) >= window.size()) continue;
    link_is_free = std::max(link_is_free, now) + to_transmit;
    under_way.push_back(
        {*waiting, now, link_is_free + round_trip, static_cast<int>(under_way.size()) + 1});
    waiting.reset();
  }
  return outcome;
}

TEST(LiveWindowTest, ANarrowLinkStaysFreshAndBusy) {
  for (const int to_transmit : {200, 1000}) {
    const Outcome outcome = Simulate(to_transmit, 10);
    EXPECT_LT(outcome.oldest_answer_seconds, 0.15 + 2 * to_transmit / 1e3);
    EXPECT_GT(outcome.answers, 0.9 * 90'000 / to_transmit);
  }
}

TEST(LiveWindowTest, ALongWideLinkLosesNoFrame) {
  const Outcome outcome = Simulate(20, 600);
  EXPECT_DOUBLE_EQ(outcome.oldest_answer_seconds, 0.62);
  EXPECT_EQ(outcome.answers, 894);  // the last six are still under way
}

TEST(LinkSpeedTest, ABacklogIsTooMuchOnlyIfTheLinkStaysSlow) {
  LinkSpeed speed;
  EXPECT_FALSE(speed.IsTooSlowFor(1'000'000));
  speed.NoteAnswer(0.01, 1000);
  for (int late = 0; late < 3; ++late) {
    EXPECT_FALSE(speed.IsTooSlowFor(5000));
    speed.NoteAnswer(0.2, 1000);
  }
  EXPECT_TRUE(speed.IsTooSlowFor(5000));
  EXPECT_FALSE(speed.IsTooSlowFor(1000));
}

}  // namespace
}  // namespace bevserve::client
