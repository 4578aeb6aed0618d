#include "server/steps/resources.h"

#include "kernels/status_macros.h"

namespace bevserve {

std::unique_ptr<DeviceResources> DeviceResources::Create(Backend& backend, size_t index,
                                                         const StepOptions& options,
                                                         int64_t plan_cache_bytes) {
  return std::unique_ptr<DeviceResources>(new DeviceResources{
      backend, index, options.strips && backend.runs_cuda() && gpu::DeviceRunsStrips(),
      options.open_jpeg_engines(backend), PlanCache(plan_cache_bytes)});
}

absl::StatusOr<SlotResources> SlotResources::Create(const DeviceResources& device,
                                                    cpu::ThreadPool& threads) {
  SlotResources slot;
  BEV_ASSIGN_OR_RETURN(slot.plan_stream, device.backend.CreateStream(threads));
  BEV_ASSIGN_OR_RETURN(slot.planner, Planner::Create(device.backend));
  if (device.jpeg_engines.ok()) slot.jpeg_decoder = (*device.jpeg_engines)();
  return slot;
}

}  // namespace bevserve
