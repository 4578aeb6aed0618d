#include "server/pipeline/frame_queue.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace bevserve {

absl::Status FrameQueue::TryPush(std::vector<Job>& jobs, OutputPool& outputs,
                                 std::function<void()> on_room) {
  int64_t input_bytes = 0;
  std::vector<int64_t> reply_bytes;
  for (const Job& job : jobs) {
    input_bytes += job.frame.payload_bytes();
    reply_bytes.push_back(job.frame.reply_bytes());
  }
  std::unique_lock lock(mutex_);
  if (closed_) return absl::UnavailableError("the server is shutting down");
  const auto refuse = [&](const auto&... reason) {
    if (on_room) waiting_for_room_.push_back(std::move(on_room));
    return absl::ResourceExhaustedError(
        absl::StrCat("the server is busy: ", reason..., "; try again later"));
  };
  if (std::ssize(jobs_) + std::ssize(jobs) > limits_.frames ||
      input_bytes_ + input_bytes > limits_.input_bytes) {
    return refuse("its queue holds ", jobs_.size(), " frames of ", input_bytes_, " bytes in all");
  }
  std::vector<OutputLease> leases = outputs.TryReserve(reply_bytes);
  if (leases.size() != jobs.size()) return refuse("replies not yet read fill its output pool");
  for (size_t i = 0; i < jobs.size(); ++i) {
    jobs_.push_back({std::move(jobs[i]), std::move(leases[i])});
  }
  input_bytes_ += input_bytes;
  lock.unlock();
  for (size_t i = 0; i < jobs.size(); ++i) changed_.notify_one();
  jobs.clear();
  return absl::OkStatus();
}

std::optional<AdmittedJob> FrameQueue::Pop() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return wake_waiters_ || !jobs_.empty() || closed_; });
    // Waiters are called from here, because room appears on threads that may hold their locks.
    if (!std::exchange(wake_waiters_, false)) break;
    std::vector<std::function<void()>> waiters = std::exchange(waiting_for_room_, {});
    lock.unlock();
    for (const auto& waiter : waiters) waiter();
    waiters.clear();
    lock.lock();
  }
  if (jobs_.empty()) return std::nullopt;
  std::optional<AdmittedJob> next(std::move(jobs_.front()));
  jobs_.pop_front();
  input_bytes_ -= next->job.frame.payload_bytes();
  lock.unlock();
  NoteRoom();
  return next;
}

void FrameQueue::NoteRoom() {
  const std::scoped_lock lock(mutex_);
  if (waiting_for_room_.empty()) return;
  wake_waiters_ = true;
  changed_.notify_one();
}

void FrameQueue::Close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  wake_waiters_ = true;
  changed_.notify_all();
}

FrameQueue::Stats FrameQueue::stats() const {
  const std::scoped_lock lock(mutex_);
  return {std::ssize(jobs_), input_bytes_};
}

}  // namespace bevserve
