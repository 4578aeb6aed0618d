#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "server/admission/job.h"
#include "server/admission/memory_budget.h"

namespace bevserve {

struct SlotKind {
  size_t device = 0;
  bool is_express = false;  // it is in the last of its device's lanes, and there are others
};

// Says when a frame may leave the queue. Not thread-safe.
//
// - The host's and the device's budgets must have the memory that its program can take.
// - Its model must have fewer than JobNeeds::most_running frames under way. The rest wait in the
//   queue, where senders take turns, rather than at a network.
// - A sequence's frames all run on the device that its first did.
// - A frame with a LoadTurn waits until that can begin.
// - While several models are in use, each device's last lane is an express lane. It takes only
//   frames of a model that has hardly any under way, so one model's backlog cannot fill every lane.
class StartRules {
 public:
  enum class Verdict : uint8_t { kStarted, kNeedsMemory, kMustWait };

  StartRules(int64_t host_bytes, std::span<const int64_t> device_bytes);

  // Names a job from one try to the next.
  uint64_t NewTicket() { return host_memory_.NewTicket(); }

  void NoteArrival(const Model* model);
  // If the job starts, it gets its charges. One that is no longer wanted always starts, with none.
  Verdict TryStart(AdmittedJob& admitted, uint64_t ticket, SlotKind slot);
  void NoteFinished(const Model* model);

  // Whether a job that one slot cannot take might start in another.
  bool slots_differ() const { return device_memory_.size() > 1 || several_models_in_use(); }
  const MemoryBudget& host_memory() const { return host_memory_; }

 private:
  bool several_models_in_use() const { return Clock::now() < several_models_until_; }
  bool TryCharge(AdmittedJob& admitted, uint64_t ticket, size_t device);
  void Withdraw(uint64_t ticket);

  MemoryBudget host_memory_;
  std::vector<MemoryBudget> device_memory_;
  std::unordered_map<const Model*, int> running_;
  const Model* last_arrival_ = nullptr;  // only ever compared
  Clock::time_point several_models_until_;
};

}  // namespace bevserve
