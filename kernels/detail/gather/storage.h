#pragma once

#include "kernels/cuda/plan.h"
#include "kernels/cuda/resources.h"
#include "kernels/detail/gather/layout.h"

namespace bevserve::gpu {

struct Plan::Storage {
  GatherPlan arrays;
  DeviceBuffer memory;  // that they lie in
};

}  // namespace bevserve::gpu
