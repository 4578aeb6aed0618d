#pragma once

#include "server/model/networks.h"
#include "server/steps/load/extras.h"

namespace bevserve {

// Runs the head over a grid in its form, and then whichever later steps make the outputs that the
// frame asks for.
void SetUpHead(ProgramBuilder& program, const HeadNetwork& head, Buffer grid,
               const ExtrasLoader& extras);

}  // namespace bevserve
