#include "server/steps/pool/plan_cache.h"

#include <iterator>

namespace bevserve {

std::shared_ptr<const PoolPlan> PlanCache::Find(std::string_view key) {
  const MutexLock lock(mutex_);
  const auto found = index_.find(key);
  if (found == index_.end()) {
    ++stats_.misses;
    return nullptr;
  }
  ++stats_.hits;
  const Entries::iterator entry = found->second;
  protected_.splice(protected_.begin(), entry->is_protected ? protected_ : probation_, entry);
  if (!entry->is_protected) protected_bytes_ += entry->bytes;
  entry->is_protected = true;
  // Keep a quarter of the budget for probation, or rigs that are gone would hold all of it for
  // ever.
  while (protected_bytes_ > max_bytes_ / 4 * 3 && protected_.size() > 1) {
    protected_.back().is_protected = false;
    protected_bytes_ -= protected_.back().bytes;
    probation_.splice(probation_.begin(), protected_, std::prev(protected_.end()));
  }
  return entry->plan;
}

void PlanCache::Offer(std::string key, std::shared_ptr<const PoolPlan> plan) {
  const int64_t bytes = plan->bytes + std::ssize(key);
  Entries evicted;  // freed after the lock is released
  const MutexLock lock(mutex_);
  if (protected_bytes_ + bytes > max_bytes_ || index_.contains(key)) return;
  while (stats_.bytes + bytes > max_bytes_ || std::ssize(probation_) >= kMostOnProbation) {
    stats_.bytes -= probation_.back().bytes;
    index_.erase(probation_.back().key);
    evicted.splice(evicted.end(), probation_, std::prev(probation_.end()));
  }
  probation_.push_front({std::move(key), std::move(plan), bytes});
  index_.emplace(probation_.front().key, probation_.begin());
  stats_.bytes += bytes;
}

PlanCache::Stats PlanCache::stats() const {
  const MutexLock lock(mutex_);
  Stats stats = stats_;
  stats.plans = std::ssize(index_);
  return stats;
}

}  // namespace bevserve
