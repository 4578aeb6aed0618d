// An encoder's inputs that come from the first earlier frame. Each function returns where its input
// will be, with a row for each camera.
#pragma once

#include "server/steps/program_builder.h"

namespace bevserve {

// What the earlier frame left at `kept`, or zeros.
Buffer SetUpEarlierOutput(ProgramBuilder& program, Buffer kept, int64_t row_bytes);

// The 4x4 transform from each camera now to itself then, or the identity.
Buffer SetUpCameraMotion(ProgramBuilder& program, DType dtype);

// 1, or 0 if there is no earlier frame, or it lacked that camera.
Buffer SetUpHasEarlier(ProgramBuilder& program, DType dtype);

}  // namespace bevserve
