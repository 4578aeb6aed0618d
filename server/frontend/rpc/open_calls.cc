#include "server/frontend/rpc/open_calls.h"

namespace bevserve {

void OpenCalls::Add(WatchedCall& call) {
  const MutexLock lock(mutex_);
  calls_.insert(&call);
  if (closed_) call.Drain();
}

void OpenCalls::Remove(WatchedCall& call) {
  const MutexLock lock(mutex_);
  calls_.erase(&call);
  removed_.NotifyAll();
}

int OpenCalls::AbortStalled(double seconds) {
  const MutexLock lock(mutex_);
  int aborted = 0;
  for (WatchedCall* call : calls_) {
    if (SecondsSince(call->waiting_since_) <= seconds) continue;
    call->AwaitClient(false);
    call->Abort();
    ++aborted;
  }
  return aborted;
}

void OpenCalls::RetireOlderThan(double seconds, const Access& access) {
  const MutexLock lock(mutex_);
  for (WatchedCall* call : calls_) {
    if (SecondsSince(call->opened_) > seconds) call->Retire(access);
  }
}

void OpenCalls::ReleaseRetiredModels() {
  const MutexLock lock(mutex_);
  for (WatchedCall* call : calls_) call->ReleaseRetiredModels();
}

void OpenCalls::Close() {
  const MutexLock lock(mutex_);
  closed_ = true;
  for (WatchedCall* call : calls_) call->Drain();
}

bool OpenCalls::AwaitNone(Clock::time_point deadline) {
  const MutexLock lock(mutex_);
  while (!calls_.empty() && removed_.WaitUntil(mutex_, deadline)) {
  }
  return calls_.empty();
}

}  // namespace bevserve
