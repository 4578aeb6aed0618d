#include "kernels/detail/strips/device.h"

#include <map>
#include <mutex>

#include "kernels/cuda/error.h"

namespace bevserve::gpu {

absl::StatusOr<StripDevice> CurrentStripDevice() {
  static std::mutex mutex;
  // Guarded by `mutex`. Never destroyed, since other threads may still pool as the process exits.
  static auto& devices = *new std::map<int, StripDevice>;
  int ordinal = 0;
  BEV_RETURN_IF_CUDA_ERROR(cudaGetDevice(&ordinal), "finding the device");
  const std::scoped_lock lock(mutex);
  if (const auto known = devices.find(ordinal); known != devices.end()) return known->second;
  BEV_ASSIGN_OR_RETURN(const StripDevice device, SetUpStripDevice());
  devices[ordinal] = device;
  return device;
}

}  // namespace bevserve::gpu
