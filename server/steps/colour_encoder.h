#pragma once

#include "server/program/program_builder.h"
#include "server/steps/encoded.h"

namespace bevserve {

// Averages `rgb` over blocks of stride x stride pixels. It gives no depth.
Encoded SetUpColourEncoder(ProgramBuilder& program, Buffer rgb, int stride);

}  // namespace bevserve
