// Times the tracker's work for one frame, with its saved state, on a crowd of moving objects.
#include <algorithm>
#include <cstdio>
#include <random>
#include <vector>

#include "server/steps/tracks/tracker.h"

namespace bevserve {
namespace {

constexpr int kClasses = 10;
constexpr int kFrames = 1000;
constexpr double kStepSeconds = 0.1;
constexpr float kRangeMetres = 50;

// A third of each frame's boxes are false ones, in new places. Returns the median microseconds.
double TimeFrames(int count, size_t& state_bytes) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same crowd in each run
  std::uniform_real_distribution<float> place(-kRangeMetres, kRangeMetres);
  std::normal_distribution<float> speed(0, 3);
  const TrackRules rules{.gates = std::vector<double>(kClasses, 2.5)};
  Tracker tracker(rules, count, "", std::make_shared<std::atomic<int64_t>>());
  std::vector<Box> boxes(count);
  std::vector<int64_t> ids(count);
  std::vector<double> times;
  Frame frame;
  for (int i = 0; i < kFrames; ++i) {
    for (int n = 0; Box& box : boxes) {
      box.x += box.vx * kStepSeconds;
      box.y += box.vy * kStepSeconds;
      if (i == 0 || n % 3 == 0 || std::max(std::abs(box.x), std::abs(box.y)) > kRangeMetres)
        box = {.x = place(random), .y = place(random), .vx = speed(random), .vy = speed(random)};
      box.label = static_cast<float>(n++ % kClasses);
    }
    frame.timestamp_ns += static_cast<int64_t>(kStepSeconds * 1e9);
    FrameResult result;
    const Clock::time_point start = Clock::now();
    tracker.Update(frame, boxes, ids, result);
    times.push_back(1e6 * SecondsSince(start));
    state_bytes = result.saved_state.size();
  }
  std::ranges::sort(times);
  return times[kFrames / 2];
}

}  // namespace
}  // namespace bevserve

int main() {
  std::puts("| boxes | microseconds a frame | bytes of state |\n|--:|--:|--:|");
  for (const int count : {20, 100, 200, 500}) {
    size_t state_bytes = 0;
    const double microseconds = bevserve::TimeFrames(count, state_bytes);
    std::printf("| %d | %.0f | %zu |\n", count, microseconds, state_bytes);
  }
}
