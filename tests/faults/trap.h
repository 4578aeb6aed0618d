#pragma once

namespace bevserve {

// Runs a kernel that aborts, which leaves a sticky error in this process's CUDA context.
void Trap();

}  // namespace bevserve
