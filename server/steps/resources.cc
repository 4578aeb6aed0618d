#include "server/steps/resources.h"

#include "kernels/status_macros.h"

namespace bevserve {

DeviceResources::DeviceResources(Backend& device, size_t place, const StepOptions& options,
                                 int64_t plan_cache_bytes)
    : backend(device),
      index(place),
      runs_strips(options.strips && device.runs_cuda() && gpu::DeviceRunsStrips()),
      jpeg_engines(options.open_jpeg_engines(device)),
      plans(plan_cache_bytes) {}

DeviceResources::DeviceResources(const DeviceResources& shared, int64_t plan_cache_bytes)
    : backend(shared.backend),
      index(shared.index),
      runs_strips(shared.runs_strips),
      jpeg_engines(shared.jpeg_engines),
      plans(plan_cache_bytes) {}

absl::StatusOr<SlotResources> SlotResources::Create(const DeviceResources& device,
                                                    cpu::ThreadPool& threads) {
  SlotResources slot;
  BEV_ASSIGN_OR_RETURN(slot.plan_stream, device.backend.CreateStream(threads));
  BEV_ASSIGN_OR_RETURN(slot.planner, Planner::Create(device.backend));
  if (device.jpeg_engines.ok()) slot.jpeg_decoder = (*device.jpeg_engines)();
  return slot;
}

}  // namespace bevserve
