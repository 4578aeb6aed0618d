#include "server/admission/frame_queue.h"

#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/status_macros.h"
#include "server/core/failure.h"
#include "server/model/model.h"

namespace bevserve {

BatchBytes::BatchBytes(std::span<const Job> jobs) {
  for (const Job& job : jobs) {
    inputs += job.frame.payload_bytes();
    replies.push_back(job.frame.reply_bytes());
  }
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
  const MutexLock lock(mutex_);
  BEV_RETURN_IF_ERROR(closed_);
  std::optional<Budget::Charge> charge = frames_.TryCharge(sender, 1);
  if (!charge) return Full();
  if (polling_time_.count() > 0 && !polling_ && !std::exchange(poll_wanted_, true))
    changed_.NotifyOne();
  return std::make_unique<QueuePlace>(*this, *std::move(charge));
}

absl::Status FrameQueue::TryPush(std::vector<Job>& jobs, const BatchBytes& bytes,
                                 OutputPool& outputs, Admission admission) {
  const MutexLock lock(mutex_);
  BEV_RETURN_IF_ERROR(closed_);
  if (admission.place != nullptr) admission.place->charge_.Release();
  const Sender& sender = admission.sender;
  std::optional<Budget::Charge> frames = frames_.TryCharge(sender, std::ssize(jobs));
  std::optional<Budget::Charge> inputs =
      frames ? input_bytes_.TryCharge(sender, bytes.inputs) : std::nullopt;
  std::vector<OutputLease> leases =
      inputs ? outputs.TryReserve(bytes.replies, sender) : std::vector<OutputLease>();
  if (!frames || !inputs || leases.size() != jobs.size()) {
    if (admission.on_room) waiting_for_room_.push_back(std::move(admission.on_room));
    frames.reset();
    return inputs ? Busy("replies not yet read fill its output pool, or this client's share of it")
                  : Full();
  }
  for (size_t i = 0; i < jobs.size(); ++i) {
    const Model& model = *jobs[i].frame.model;
    rules_.NoteArrival(&model);
    Budget::Charge payload = inputs->Split(jobs[i].frame.payload_bytes());
    jobs_.Push({model.name, sender.host, sender.connection},
               {{std::move(jobs[i]), std::move(leases[i])},
                frames->Split(1),
                std::move(payload),
                rules_.NewTicket()});
  }
  WakeSlots(jobs.size());
  jobs.clear();
  return absl::OkStatus();
}

void FrameQueue::PushAgain(AdmittedJob admitted) {
  absl::Status closed;
  {
    const MutexLock lock(mutex_);
    if (closed_.ok()) {
      const std::string model = admitted.job.frame.model->name;
      // One that others are waiting for must not queue behind one that waits for them.
      const char* line = admitted.reruns_in_turn() ? "in turn" : "";
      jobs_.Push({model, "", line},
                 {.admitted = std::move(admitted), .ticket = rules_.NewTicket()});
      return WakeSlots(1);
    }
    closed = closed_;
  }
  admitted.job.done(closed);
}

void FrameQueue::WakeSlots(size_t jobs) {
  const size_t awake = EndPolling() ? 1 : 0;
  if (rules_.slots_differ()) return changed_.NotifyAll();
  for (size_t i = awake; i < jobs; ++i) changed_.NotifyOne();
}

std::optional<AdmittedJob> FrameQueue::TryPop(SlotKind slot) {
  std::optional<Entry> entry = jobs_.PopFirst([&](Entry& next) {
    mutex_.AssumeHeld();
    const StartRules::Verdict verdict = rules_.TryStart(next.admitted, next.ticket, slot);
    if (verdict == StartRules::Verdict::kNeedsMemory &&
        !std::exchange(next.waited_for_memory, true))
      ++waiting_for_memory_;
    return verdict == StartRules::Verdict::kStarted;
  });
  if (!entry) return std::nullopt;
  if (entry->waited_for_memory) --waiting_for_memory_;
  // Other slots may be asleep because this job held back those behind it, or their exit.
  if (!closed_.ok()) changed_.NotifyAll();
  if (entry->waited_for_memory && jobs_.size() > 0) WakeSlots(jobs_.size());
  return std::move(entry->admitted);
}

std::optional<AdmittedJob> FrameQueue::Pop(SlotKind slot) {
  const MutexLock lock(mutex_);
  poll_wanted_ = polling_time_.count() > 0;
  while (true) {
    if (std::optional<AdmittedJob> next = TryPop(slot)) {
      poll_wanted_ = false;
      CallWaiters();  // at once, or unary calls would always get to the free place first
      return next;
    }
    if (wake_waiters_) {
      CallWaiters();
    } else if (!closed_.ok() && jobs_.size() == 0) {
      return std::nullopt;
    } else if (std::exchange(poll_wanted_, false) && !polling_ && jobs_.size() == 0) {
      Poll();
    } else {
      changed_.Wait(mutex_);
    }
  }
}

void FrameQueue::NoteFinished(const Model* model) {
  const MutexLock lock(mutex_);
  rules_.NoteFinished(model);
  if (jobs_.size() > 0) WakeSlots(waiting_for_memory_ > 0 ? jobs_.size() : 1);
}

std::vector<Job> FrameQueue::TakeAll() {
  std::vector<Entry> entries;  // a lease ends by taking the lock
  {
    const MutexLock lock(mutex_);
    while (std::optional<Entry> entry = jobs_.PopFirst([](const Entry&) { return true; }))
      entries.push_back(*std::move(entry));
    waiting_for_memory_ = 0;
    changed_.NotifyAll();
    CallWaiters();
  }
  std::vector<Job> jobs;
  jobs.reserve(entries.size());
  for (Entry& entry : entries) jobs.push_back(std::move(entry.admitted.job));
  return jobs;
}

void FrameQueue::Poll() {
  polling_ = true;
  const uint64_t ended = polls_ended_;
  const Clock::time_point give_up = Clock::now() + polling_time_;
  mutex_.Unlock();
  while (polls_ended_ == ended && Clock::now() < give_up) std::this_thread::yield();
  // To block on the lock would be to sleep after all.
  while (!mutex_.TryLock()) std::this_thread::yield();
  if (polls_ended_ == ended) polling_ = false;
}

// Returns whether a thread was polling, which will now look at the queue.
bool FrameQueue::EndPolling() {
  if (!std::exchange(polling_, false)) return false;
  ++polls_ended_;
  return true;
}

// Not called from where room appears, because those threads may hold the waiters' locks.
void FrameQueue::CallWaiters() {
  wake_waiters_ = false;
  if (waiting_for_room_.empty()) return;
  std::vector<std::function<void()>> waiters = std::exchange(waiting_for_room_, {});
  mutex_.Unlock();
  for (const auto& waiter : waiters) waiter();
  waiters.clear();
  mutex_.Lock();
}

void FrameQueue::NoteRoom() {
  const MutexLock lock(mutex_);
  if (waiting_for_room_.empty()) return;
  wake_waiters_ = true;
  if (!EndPolling()) changed_.NotifyOne();
}

void FrameQueue::Close(const absl::Status& why) {
  const MutexLock lock(mutex_);
  closed_.Update(why);
  wake_waiters_ = true;
  EndPolling();
  changed_.NotifyAll();
}

int64_t FrameQueue::uncharged_work_bytes() const {
  const MutexLock lock(mutex_);
  return rules_.host_memory().limit() - rules_.host_memory().used();
}

FrameQueue::Stats FrameQueue::stats() const {
  const MutexLock lock(mutex_);
  return {jobs_.size(), input_bytes_.used(), std::max<int64_t>(frames_.used() - jobs_.size(), 0),
          rules_.host_memory().used(), waiting_for_memory_};
}

}  // namespace bevserve
