#include "tests/faults/trap.h"

namespace bevserve {
namespace {

__global__ void Abort() { __trap(); }

}  // namespace

void Trap() {
  Abort<<<1, 1>>>();
  static_cast<void>(cudaDeviceSynchronize());
}

}  // namespace bevserve
