#pragma once

#include <vector>

#include "server/model/networks.h"
#include "server/steps/encoded.h"
#include "server/steps/load/extras.h"

namespace bevserve {

// Resizes the images, makes the encoder's other inputs, and runs it with a row for each camera.
Encoded SetUpEncoder(ProgramBuilder& program, const EncoderNetwork& encoder,
                     const std::vector<SourceImage>& images, const ExtrasLoader& extras);

}  // namespace bevserve
