#pragma once

#include <vector>

#include "server/program/program_builder.h"
#include "server/steps/load/extras.h"

namespace bevserve {

// Decodes a frame's images, on the device where it can, and brings them and its extras there. Once
// the frame is loaded, the result has them in whichever format their decoder gave.
const std::vector<SourceImage>& SetUpImageLoading(ProgramBuilder& program,
                                                  const ImageInputs& inputs,
                                                  const ExtrasLoader& extras);

}  // namespace bevserve
