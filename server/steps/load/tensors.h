#pragma once

#include "server/program/program_builder.h"
#include "server/steps/encoded.h"
#include "server/steps/load/extras.h"

namespace bevserve {

// Brings the depth, features and extras that a client sent to the device.
Encoded SetUpTensorLoading(ProgramBuilder& program, const TensorInputs& tensors,
                           const ExtrasLoader& extras);

}  // namespace bevserve
