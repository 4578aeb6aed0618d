#include "server/program/frame_events.h"

#include <cstring>
#include <utility>

#include "kernels/status_macros.h"
#include "server/core/size_class.h"

namespace bevserve {

absl::Status FrameEvents::Prepare(Backend& backend, size_t step_events, int64_t flag_bytes) {
  while (events_.size() < kOfEveryFrame + step_events) {
    BEV_ASSIGN_OR_RETURN(std::unique_ptr<Event> event, backend.CreateEvent());
    events_.push_back(std::move(event));
  }
  // The smallest size class has room for any usual frame's flags.
  if (const int64_t capacity = SizeClass(flag_bytes + 1); capacity > flag_capacity_) {
    BEV_ASSIGN_OR_RETURN(flags_, backend.AllocateHost(capacity));
    flag_capacity_ = capacity;
  }
  std::memset(flags_.get(), 0, flag_bytes);
  return absl::OkStatus();
}

}  // namespace bevserve
