// What steps keep for each device and for each slot, since it is slow to make. The executor hands
// these to the steps without looking inside.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "server/device/backend.h"
#include "server/steps/load/hardware_jpeg.h"
#include "server/steps/pool/plan_cache.h"
#include "server/steps/pool/planner.h"

namespace bevserve {

struct StepOptions {
  bool strips = true;  // whether to pool on tensor cores where they can
  std::function<absl::StatusOr<JpegEngines>(const Backend&)> open_jpeg_engines = OpenHardwareJpeg;
};

// Thread-safe.
struct DeviceResources {
  // On a thread that is bound to the back end.
  DeviceResources(Backend& device, size_t place, const StepOptions& options,
                  int64_t plan_cache_bytes);
  // The same as `shared`, but with a plan cache of its own.
  DeviceResources(const DeviceResources& shared, int64_t plan_cache_bytes);

  Backend& backend;
  const size_t index;  // of the back end among the server's
  const bool runs_strips;
  const absl::StatusOr<JpegEngines> jpeg_engines;  // or why there are none
  PlanCache plans;
};

// For the slot's thread, and one frame at a time.
struct SlotResources {
  static absl::StatusOr<SlotResources> Create(const DeviceResources& device,
                                              cpu::ThreadPool& threads);

  std::unique_ptr<Stream> plan_stream;
  std::unique_ptr<Planner> planner;
  std::unique_ptr<JpegDecoder> jpeg_decoder;  // null without engines
};

}  // namespace bevserve
