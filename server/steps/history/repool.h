// History that is aligned by pooling earlier frames again.
#pragma once

#include "server/steps/pool/step.h"

namespace bevserve {

// Copies the frame's depth and features to Space::kKept.
PoolInputs SetUpKeepEncoded(ProgramBuilder& program, const PoolInputs& inputs);

// Pools what each earlier frame left at `kept`, as seen from the current grid, into each of `grids`
// after the first. A missing frame's is zeros.
void SetUpEarlierPools(ProgramBuilder& program, const PoolInputs& kept, const Grids& grids);

}  // namespace bevserve
