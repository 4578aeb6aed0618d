#pragma once

#include <cstdint>
#include <memory>
#include <optional>

namespace bevserve {

// Bytes that requests of very different sizes wait for. Small ones may overtake a large one, but
// cannot starve it: the first to be refused becomes the waiter, and those that overtake it may
// together hold only what it will not need. With a limit of 10 and a waiter that needs 8, they may
// hold 2. Thread-safe.
class MemoryBudget {
  struct Ledger;

 public:
  // Gives its bytes back when destroyed. It may outlive the budget.
  class Charge {
   public:
    Charge() = default;
    Charge(Charge&&) noexcept = default;
    Charge& operator=(Charge&& other) noexcept;
    ~Charge() { Release(); }

    // Records memory that is already taken, so it may pass the limit.
    void Resize(int64_t bytes);
    void Release();
    int64_t bytes() const { return ledger_ ? bytes_ : 0; }

   private:
    friend class MemoryBudget;
    std::shared_ptr<Ledger> ledger_;
    int64_t bytes_ = 0;
    uint64_t overtook_ = 0;  // the ticket of the waiter that it overtook, or 0
  };

  explicit MemoryBudget(int64_t limit);

  // Names a request from one try to the next.
  uint64_t NewTicket();

  // `bytes` must be within the limit. After a refusal, try again or call Withdraw().
  std::optional<Charge> TryCharge(uint64_t ticket, int64_t bytes);
  void Withdraw(uint64_t ticket);

  // As Charge::Resize(), for a new charge.
  Charge Record(int64_t bytes);

  int64_t used() const;
  int64_t limit() const;

 private:
  std::shared_ptr<Ledger> ledger_;
};

}  // namespace bevserve
