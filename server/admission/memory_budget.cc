#include "server/admission/memory_budget.h"

#include <utility>

#include "server/core/mutex.h"

namespace bevserve {

struct MemoryBudget::Ledger {
  struct Waiter {
    uint64_t ticket = 0;  // 0 if nobody waits
    int64_t bytes = 0;
    int64_t overtaking_bytes = 0;
  };

  int64_t limit = 0;
  Mutex mutex;
  int64_t used ABSL_GUARDED_BY(mutex) = 0;
  uint64_t last_ticket ABSL_GUARDED_BY(mutex) = 0;
  Waiter waiter ABSL_GUARDED_BY(mutex);
};

MemoryBudget::Charge& MemoryBudget::Charge::operator=(Charge&& other) noexcept {
  Release();
  ledger_ = std::move(other.ledger_);
  bytes_ = other.bytes_;
  overtook_ = other.overtook_;
  return *this;
}

void MemoryBudget::Charge::Resize(int64_t bytes) {
  if (!ledger_) return;
  const int64_t growth = bytes - std::exchange(bytes_, bytes);
  const MutexLock lock(ledger_->mutex);
  ledger_->used += growth;
  if (overtook_ != 0 && overtook_ == ledger_->waiter.ticket)
    ledger_->waiter.overtaking_bytes += growth;
}

void MemoryBudget::Charge::Release() {
  Resize(0);
  ledger_.reset();
}

MemoryBudget::MemoryBudget(int64_t limit) : ledger_(std::make_shared<Ledger>()) {
  ledger_->limit = limit;
}

uint64_t MemoryBudget::NewTicket() {
  const MutexLock lock(ledger_->mutex);
  return ++ledger_->last_ticket;
}

std::optional<MemoryBudget::Charge> MemoryBudget::TryCharge(uint64_t ticket, int64_t bytes) {
  const MutexLock lock(ledger_->mutex);
  Ledger::Waiter& waiter = ledger_->waiter;
  if (ledger_->used + bytes > ledger_->limit) {
    if (waiter.ticket == 0) waiter = {ticket, bytes};
    return std::nullopt;
  }
  if (waiter.ticket == ticket) waiter = {};
  if (waiter.ticket != 0) {
    if (waiter.overtaking_bytes + bytes > ledger_->limit - waiter.bytes) return std::nullopt;
    waiter.overtaking_bytes += bytes;
  }
  ledger_->used += bytes;
  Charge charge;
  charge.ledger_ = ledger_;
  charge.bytes_ = bytes;
  charge.overtook_ = waiter.ticket;
  return charge;
}

void MemoryBudget::Withdraw(uint64_t ticket) {
  const MutexLock lock(ledger_->mutex);
  if (ledger_->waiter.ticket == ticket) ledger_->waiter = {};
}

MemoryBudget::Charge MemoryBudget::Record(int64_t bytes) {
  Charge charge;
  charge.ledger_ = ledger_;
  charge.Resize(bytes);
  return charge;
}

int64_t MemoryBudget::used() const {
  const MutexLock lock(ledger_->mutex);
  return ledger_->used;
}

int64_t MemoryBudget::limit() const { return ledger_->limit; }

}  // namespace bevserve
