#include "server/exec/lane.h"

#include "kernels/status_macros.h"

namespace bevserve {

void BusyTimer::AddFrames(int change) {
  const MutexLock lock(mutex_);
  if (frames_ > 0) seconds_ += SecondsSince(since_);
  since_ = Clock::now();
  frames_ += change;
}

bool BusyTimer::busy() const {
  const MutexLock lock(mutex_);
  return frames_ > 0;
}

double BusyTimer::busy_seconds() const {
  const MutexLock lock(mutex_);
  return seconds_ + (frames_ > 0 ? SecondsSince(since_) : 0);
}

absl::StatusOr<std::unique_ptr<Lane>> Lane::Create(const DeviceResources& device, int slots,
                                                   cpu::ThreadPool& threads) {
  Backend& backend = device.backend;
  auto lane = std::make_unique<Lane>();
  BEV_ASSIGN_OR_RETURN(lane->compute, backend.CreateStream(threads));
  for (int i = 0; i < slots; ++i) {
    Slot& slot = *lane->slots.emplace_back(std::make_unique<Slot>());
    slot.lane = lane.get();
    BEV_ASSIGN_OR_RETURN(slot.copies, backend.CreateStream(threads));
    BEV_ASSIGN_OR_RETURN(slot.resources, SlotResources::Create(device, threads));
    BEV_ASSIGN_OR_RETURN(slot.loaded, backend.CreateEvent());
  }
  return lane;
}

}  // namespace bevserve
