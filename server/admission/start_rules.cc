#include "server/admission/start_rules.h"

#include <algorithm>
#include <utility>

namespace bevserve {
namespace {

struct ExpressLane {
  // It stays reserved for this long after a frame has followed one of another model.
  static constexpr std::chrono::seconds kReservedFor{10};
  // It takes a frame while the frame's model has fewer than this many under way.
  static constexpr int kFewFrames = 2;
};

}  // namespace

StartRules::StartRules(int64_t host_bytes, std::span<const int64_t> device_bytes)
    : host_memory_(host_bytes) {
  for (const int64_t bytes : device_bytes) device_memory_.emplace_back(bytes);
}

void StartRules::NoteArrival(const Model* model) {
  const Model* last = std::exchange(last_arrival_, model);
  if (last != nullptr && last != model)
    several_models_until_ = Clock::now() + ExpressLane::kReservedFor;
}

StartRules::Verdict StartRules::TryStart(AdmittedJob& admitted, uint64_t ticket, SlotKind slot) {
  const Job& job = admitted.job;
  if (job.turn && job.turn->sequence().device.value_or(slot.device) != slot.device)
    return Verdict::kMustWait;
  if (admitted.reruns_in_turn()) return Verdict::kStarted;
  int& running = running_[job.frame.model.get()];
  if (job.CheckWanted().ok()) {
    if (running >= job.needs.most_running) {
      Withdraw(ticket);  // it should not hold memory back while it could not use it
      return Verdict::kMustWait;
    }
    if (slot.is_express && running >= ExpressLane::kFewFrames && several_models_in_use())
      return Verdict::kMustWait;
    if (job.load_turn && !job.load_turn->TryBegin(slot.device)) return Verdict::kMustWait;
    if (!TryCharge(admitted, ticket, slot.device)) return Verdict::kNeedsMemory;
  }
  Withdraw(ticket);
  ++running;
  if (job.turn) job.turn->sequence().device = slot.device;
  return Verdict::kStarted;
}

bool StartRules::TryCharge(AdmittedJob& admitted, uint64_t ticket, size_t device) {
  const JobNeeds& needs = admitted.job.needs;
  std::optional<MemoryBudget::Charge> on_host = host_memory_.TryCharge(ticket, needs.host_bytes);
  if (!on_host) return false;
  // A frame over the device's whole budget runs alone, and the device's pool has the last word.
  MemoryBudget& budget = device_memory_[device];
  std::optional<MemoryBudget::Charge> on_device =
      budget.TryCharge(ticket, std::min(needs.device_bytes, budget.limit()));
  if (!on_device) return false;
  admitted.host_memory = *std::move(on_host);
  admitted.device_memory = *std::move(on_device);
  return true;
}

void StartRules::Withdraw(uint64_t ticket) {
  host_memory_.Withdraw(ticket);
  for (MemoryBudget& budget : device_memory_) budget.Withdraw(ticket);
}

void StartRules::NoteFinished(const Model* model) {
  if (--running_[model] == 0) running_.erase(model);
}

}  // namespace bevserve
