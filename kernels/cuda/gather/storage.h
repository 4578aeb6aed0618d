#pragma once

#include "kernels/cuda/gather/layout.h"
#include "kernels/cuda/plan.h"
#include "kernels/cuda/resources.h"

namespace bevserve::gpu {

struct Plan::Storage {
  GatherPlan arrays;
  DeviceBuffer memory;  // that they lie in
};

}  // namespace bevserve::gpu
