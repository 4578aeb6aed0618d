#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <random>
#include <thread>

namespace bevserve::client {

// Paces retries. The pauses are jittered, so that clients refused together do not return together.
class Backoff {
 public:
  using Clock = std::chrono::system_clock;

  explicit Backoff(int retries) : retries_(retries) {}

  bool spent() const { return made_ >= retries_; }
  void Reset() { made_ = 0; }

  // Pauses, and returns true; or returns false at once, if there is no retry or no time left.
  bool Wait(Clock::time_point deadline = Clock::time_point::max()) {
    if (spent()) return false;
    std::random_device random;
    const double jitter = std::uniform_real_distribution(0.5, 1.5)(random);
    const std::chrono::duration<double> pause(jitter * std::min(std::ldexp(0.025, made_++), 2.0));
    if (pause >= deadline - Clock::now()) return false;
    std::this_thread::sleep_for(pause);
    return true;
  }

 private:
  int retries_;
  int made_ = 0;
};

}  // namespace bevserve::client
