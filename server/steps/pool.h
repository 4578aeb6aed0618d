#pragma once

#include "server/steps/encoded.h"
#include "server/steps/grids.h"
#include "server/steps/program_builder.h"

namespace bevserve {

// Chooses the kernel, orders what follows after its plan, and makes sure that NaN in the inputs is
// flagged. `will_pool` is false if no grid is wanted. Returns the inputs in a form that SetUpPool()
// takes.
Encoded SetUpPoolInputs(ProgramBuilder& program, const Encoded& encoded, PlanUse use,
                        bool will_pool);

// BEVPool v2: sums depth x feature into each cell of the first of `grids`.
void SetUpPool(ProgramBuilder& program, const Encoded& inputs, const Grids& grids);

}  // namespace bevserve
