#pragma once

#include <atomic>
#include <unordered_set>

#include "server/core/mutex.h"
#include "server/core/stages.h"

namespace bevserve {

class Access;

// A call, as the server's housekeeping sees it. None of its functions may block.
class WatchedCall {
 public:
  virtual ~WatchedCall() = default;

  // Asks a stream to answer what it has received, and then to end.
  virtual void Drain() {}
  // The same for an old one, if its client would lose nothing by that or has lost its access.
  virtual void Retire(const Access& /*access*/) {}
  // As Protocol::ReleaseRetiredModels().
  virtual void ReleaseRetiredModels() {}
  // Ends the call because of its client.
  virtual void Abort() = 0;

 protected:
  // Whether the call waits for its client to finish a message or to take one.
  void AwaitClient(bool waiting) { waiting_since_ = waiting ? Clock::now() : kNotWaiting; }

 private:
  friend class OpenCalls;
  static constexpr Clock::time_point kNotWaiting = Clock::time_point::max();

  const Clock::time_point opened_ = Clock::now();
  std::atomic<Clock::time_point> waiting_since_ = kNotWaiting;
};

// The calls under way. It calls them with its lock held, so one that has been removed is left
// alone. Thread-safe.
class OpenCalls {
 public:
  // Once it has been closed, a call is drained as it is added.
  void Add(WatchedCall& call);
  void Remove(WatchedCall& call);

  // Returns how many calls had waited for their clients for longer.
  int AbortStalled(double seconds);
  void RetireOlderThan(double seconds, const Access& access);
  void ReleaseRetiredModels();

  void Close();
  bool closed() const { return closed_; }
  // False if some are still open at the deadline.
  bool AwaitNone(Clock::time_point deadline);

 private:
  Mutex mutex_;
  CondVar removed_;
  std::unordered_set<WatchedCall*> calls_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> closed_ = false;  // written under mutex_
};

}  // namespace bevserve
