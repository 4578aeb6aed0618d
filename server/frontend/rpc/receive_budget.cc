#include "server/frontend/rpc/receive_budget.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

#include "server/core/stages.h"

namespace bevserve {
namespace {

struct ReceiveTuning {
  // The parts of gRPC's quota that any call may reserve, and that only unary calls may. The rest is
  // for wrong guesses, and a quarter for what gRPC buffers ahead.
  static constexpr int kSharedPart = 2;
  static constexpr int kUnaryPart = 8;
  // What gRPC buffers for a stream that is not being read: its HTTP/2 window, and a socket's read.
  static constexpr int64_t kReadAheadBytes = 8 << 20;
  // This many messages of unknown size may be read at once.
  static constexpr int kGuesses = 32;
  // An idle stream keeps a read open. While others wait, its reservation lapses after this long, or
  // sooner if it was only a guess. The read stays open, and its message is charged when it comes.
  static constexpr std::chrono::seconds kLapse{5};
  static constexpr std::chrono::seconds kGuessLapse{1};
  // Charges end on threads that hold calls' locks, so the line is polled rather than woken by them.
  static constexpr std::chrono::milliseconds kPollingPeriod{1};
};

}  // namespace

struct ReceiveEntry {
  ReceiveBudget::Request request;
  uint64_t ticket = 0;
  MemoryBudget::Charge charge;
  Clock::time_point lapses;
  bool removed = false;
};

ReceiveBudget::Reservation::Reservation(ReceiveBudget& budget, Request request)
    : budget_(budget),
      entry_(std::make_shared<ReceiveEntry>(std::move(request), budget.shared_.NewTicket())) {
  const MutexLock lock(budget.mutex_);
  had_room_ = budget.TryGrant(entry_, /*has_turn=*/budget.line_.size() == 0);
  if (had_room_) return;
  budget.line_.Push({entry_->request.sender.host, entry_->request.sender.connection}, entry_);
  budget.changed_.NotifyOne();
}

ReceiveBudget::Reservation::~Reservation() { budget_.Remove(entry_); }

MemoryBudget::Charge ReceiveBudget::Reservation::Settle(int64_t bytes) {
  MemoryBudget::Charge charge = budget_.Remove(entry_);
  if (charge.bytes() == 0) return budget_.shared_.Record(bytes);
  charge.Resize(bytes);
  return charge;
}

ReceiveBudget::ReceiveBudget(int64_t quota_bytes)
    : quota_bytes_(quota_bytes),
      shared_(quota_bytes / ReceiveTuning::kSharedPart),
      unary_only_(quota_bytes / ReceiveTuning::kUnaryPart),
      granter_([this] { GrantInTurn(); }) {
  SetOpenStreams(0);
}

void ReceiveBudget::SetOpenStreams(int64_t streams) {
  const int64_t read_ahead = streams * ReceiveTuning::kReadAheadBytes;
  quota_.Resize(quota_bytes_ + std::max<int64_t>(read_ahead - quota_bytes_ / 4, 0));
}

ReceiveBudget::~ReceiveBudget() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
  }
  changed_.NotifyOne();
  granter_.join();
}

bool ReceiveBudget::TryGrant(const Entry& entry, bool has_turn) {
  const bool guessed = entry->request.expected_bytes == 0;
  const int64_t bytes = guessed ? shared_.limit() / ReceiveTuning::kGuesses
                                : std::min(entry->request.expected_bytes, shared_.limit());
  std::optional<MemoryBudget::Charge> charge;
  if (entry->request.is_unary && unary_only_.used() + bytes <= unary_only_.limit()) {
    shared_.Withdraw(entry->ticket);
    charge = unary_only_.Record(bytes);
  } else if (has_turn) {
    charge = shared_.TryCharge(entry->ticket, bytes);
  }
  if (!charge) return false;
  entry->charge = *std::move(charge);
  entry->lapses = Clock::now() + (guessed ? ReceiveTuning::kGuessLapse : ReceiveTuning::kLapse);
  reading_.push_back(entry);
  return true;
}

MemoryBudget::Charge ReceiveBudget::Remove(const Entry& entry) {
  const MutexLock lock(mutex_);
  if (std::exchange(entry->removed, true)) return {};
  shared_.Withdraw(entry->ticket);
  reading_.remove(entry);
  return std::move(entry->charge);
}

// Under real load the room is taken by messages that have arrived, and waiting is the right thing.
void ReceiveBudget::LapseSilentReservations() {
  int64_t arrived = shared_.used() + unary_only_.used();
  for (const Entry& entry : reading_) arrived -= entry->charge.bytes();
  if (arrived > shared_.limit() / 4) return;
  const Clock::time_point now = Clock::now();
  for (const Entry& entry : reading_) {
    if (entry->lapses < now) entry->charge.Release();
  }
}

void ReceiveBudget::GrantInTurn() {
  const MutexLock lock(mutex_);
  while (!stopping_) {
    const std::optional<Entry> next = line_.PopFirst([&](const Entry& entry) {
      mutex_.AssumeHeld();
      return entry->removed || TryGrant(entry, /*has_turn=*/true);
    });
    if (next) {
      if ((*next)->removed) continue;
      mutex_.Unlock();
      (*next)->request.on_room();
      mutex_.Lock();
    } else if (line_.size() == 0) {
      changed_.Wait(mutex_);
    } else {
      LapseSilentReservations();
      changed_.WaitUntil(mutex_, Clock::now() + ReceiveTuning::kPollingPeriod);
    }
  }
}

ReceiveBudget::Stats ReceiveBudget::stats() const {
  const MutexLock lock(mutex_);
  return {shared_.used() + unary_only_.used(), shared_.limit() + unary_only_.limit(), line_.size()};
}

}  // namespace bevserve
