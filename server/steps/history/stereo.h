// An encoder's inputs that come from the first earlier frame. Each function returns where its input
// will be, with a row for each camera.
#pragma once

#include "server/program/program_builder.h"

namespace bevserve {

// The earlier frame's output of this name, or zeros. Unless `kept` is set already, this sets it to
// where the current frame must leave its own.
Buffer SetUpEarlierOutput(ProgramBuilder& program, std::string_view name, int64_t row_bytes,
                          Buffer& kept);

// The 4x4 transform from each camera now to itself then, or the identity.
Buffer SetUpCameraMotion(ProgramBuilder& program, DType dtype);

// 1, or 0 if there is no earlier frame, or it lacked that camera.
Buffer SetUpHasEarlier(ProgramBuilder& program, DType dtype);

}  // namespace bevserve
