#pragma once

#include "server/steps/grids.h"

namespace bevserve {

// Runs the grid network over each of the grids, which were pooled for it.
Grids SetUpGridNetwork(ProgramBuilder& program, const GridNetwork& network, const Grids& pooled);

}  // namespace bevserve
