#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>

#include "server/core/mutex.h"
#include "server/steps/pool/planner.h"

namespace bevserve {

// A segmented LRU cache of plans by ExactKey(), within a budget of bytes. Thread-safe.
//
// On a moving vehicle no plan is asked for twice. So a new plan is on probation, where it can
// displace only others on probation, and becomes protected when it is asked for again.
class PlanCache {
 public:
  struct Stats {
    int64_t hits = 0;
    int64_t misses = 0;
    int64_t plans = 0;
    int64_t bytes = 0;
  };

  // Enough for a new fixed rig to be seen twice between other clients' frames, and few enough that
  // one-off plans leave most of the budget unallocated.
  static constexpr int kMostOnProbation = 64;

  explicit PlanCache(int64_t max_bytes) : max_bytes_(max_bytes) {}

  // Null on a miss.
  std::shared_ptr<const PoolPlan> Find(std::string_view key);

  // Keeps the plan if there is room beside the protected ones.
  void Offer(std::string key, std::shared_ptr<const PoolPlan> plan);

  Stats stats() const;

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const PoolPlan> plan;
    int64_t bytes = 0;
    bool is_protected = false;
  };
  using Entries = std::list<Entry>;  // most recently used first

  const int64_t max_bytes_;
  mutable Mutex mutex_;
  Entries probation_ ABSL_GUARDED_BY(mutex_);
  Entries protected_ ABSL_GUARDED_BY(mutex_);
  std::unordered_map<std::string_view, Entries::iterator> index_ ABSL_GUARDED_BY(mutex_);
  int64_t protected_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  Stats stats_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace bevserve
