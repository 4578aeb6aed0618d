#pragma once

#include "server/program/program_builder.h"

namespace bevserve {

// Copies the outputs that are on the device into the reply, and packs a grid on the way. It comes
// last, so a frame that fails in any other step has written nothing that its client can see.
void SetUpReply(ProgramBuilder& program);

}  // namespace bevserve
