#include "server/pipeline/frame_queue.h"

#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/status_macros.h"

namespace bevserve {

absl::Status Job::CheckWanted() const {
  if (cancelled && *cancelled) return absl::CancelledError("the call was cancelled");
  if (Clock::now() < deadline) return absl::OkStatus();
  return absl::DeadlineExceededError("the deadline passed before the frame could run");
}

absl::Status Busy(std::string_view reason) {
  return absl::ResourceExhaustedError(
      absl::StrCat("the server is busy: ", reason, "; try again later"));
}

QueuePlace::~QueuePlace() {
  charge_.Release();
  queue_.NoteRoom();
}

absl::Status FrameQueue::Full() const {
  return Busy(absl::StrCat("its queue, or this client's share of it, is full at ", frames_.used(),
                           " frames of ", input_bytes_.used(), " bytes in all"));
}

absl::StatusOr<std::unique_ptr<QueuePlace>> FrameQueue::TryKeepPlace(const Sender& sender) {
  const std::scoped_lock lock(mutex_);
  BEV_RETURN_IF_ERROR(closed_);
  std::optional<Budget::Charge> charge = frames_.TryCharge(sender, 1);
  if (!charge) return Full();
  if (polling_time_.count() > 0 && !polling_ && !std::exchange(poll_wanted_, true))
    changed_.notify_one();
  return std::make_unique<QueuePlace>(*this, *std::move(charge));
}

absl::Status FrameQueue::TryPush(std::vector<Job>& jobs, OutputPool& outputs, Admission admission) {
  int64_t input_bytes = 0;
  std::vector<int64_t> reply_bytes;
  for (const Job& job : jobs) {
    input_bytes += job.frame.payload_bytes();
    reply_bytes.push_back(job.frame.reply_bytes());
  }
  std::unique_lock lock(mutex_);
  BEV_RETURN_IF_ERROR(closed_);
  const auto refuse = [&](absl::Status why) {
    if (admission.on_room) waiting_for_room_.push_back(std::move(admission.on_room));
    return why;
  };
  if (admission.place != nullptr) admission.place->charge_.Release();
  const Sender& sender = admission.sender;
  std::optional<Budget::Charge> frames = frames_.TryCharge(sender, std::ssize(jobs));
  std::optional<Budget::Charge> bytes =
      frames ? input_bytes_.TryCharge(sender, input_bytes) : std::nullopt;
  if (!frames || !bytes) {
    frames.reset();
    return refuse(Full());
  }
  std::vector<OutputLease> leases = outputs.TryReserve(reply_bytes, sender);
  if (leases.size() != jobs.size()) {
    return refuse(Busy("replies not yet read fill its output pool, or this client's share of it"));
  }
  for (size_t i = 0; i < jobs.size(); ++i) {
    Budget::Charge payload = bytes->Split(jobs[i].frame.payload_bytes());
    jobs_.Push(sender,
               {{std::move(jobs[i]), std::move(leases[i])}, frames->Split(1), std::move(payload)});
  }
  const size_t awake = EndPolling() ? 1 : 0;
  lock.unlock();
  for (size_t i = awake; i < jobs.size(); ++i) changed_.notify_one();
  jobs.clear();
  return absl::OkStatus();
}

std::optional<AdmittedJob> FrameQueue::Pop() {
  std::unique_lock lock(mutex_);
  poll_wanted_ = polling_time_.count() > 0;
  while (jobs_.size() == 0) {
    if (wake_waiters_) {
      CallWaiters(lock);
    } else if (!closed_.ok()) {
      return std::nullopt;
    } else if (std::exchange(poll_wanted_, false) && !polling_) {
      Poll(lock);
    } else {
      changed_.wait(lock);
    }
  }
  poll_wanted_ = false;
  std::optional<AdmittedJob> next(jobs_.Pop().admitted);
  CallWaiters(lock);  // at once, or unary calls would always get to the free place first
  return next;
}

void FrameQueue::Poll(std::unique_lock<std::mutex>& lock) {
  polling_ = true;
  const uint64_t ended = polls_ended_;
  const Clock::time_point give_up = Clock::now() + polling_time_;
  lock.unlock();
  while (polls_ended_ == ended && Clock::now() < give_up) std::this_thread::yield();
  // To block on the lock would be to sleep after all.
  while (!lock.try_lock()) std::this_thread::yield();
  if (polls_ended_ == ended) polling_ = false;
}

// Returns whether a thread was polling, which will now look at the queue.
bool FrameQueue::EndPolling() {
  if (!std::exchange(polling_, false)) return false;
  ++polls_ended_;
  return true;
}

// Only Pop() calls them, because room appears on threads that may hold their locks.
void FrameQueue::CallWaiters(std::unique_lock<std::mutex>& lock) {
  wake_waiters_ = false;
  std::vector<std::function<void()>> waiters = std::exchange(waiting_for_room_, {});
  lock.unlock();
  for (const auto& waiter : waiters) waiter();
  waiters.clear();
  lock.lock();
}

void FrameQueue::NoteRoom() {
  const std::scoped_lock lock(mutex_);
  if (waiting_for_room_.empty()) return;
  wake_waiters_ = true;
  if (!EndPolling()) changed_.notify_one();
}

void FrameQueue::Close(const absl::Status& why) {
  const std::scoped_lock lock(mutex_);
  closed_.Update(why);
  wake_waiters_ = true;
  EndPolling();
  changed_.notify_all();
}

FrameQueue::Stats FrameQueue::stats() const {
  const std::scoped_lock lock(mutex_);
  return {jobs_.size(), input_bytes_.used(), frames_.used() - jobs_.size()};
}

}  // namespace bevserve
