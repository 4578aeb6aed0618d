#pragma once

#include <vector>

#include "server/program/program_builder.h"

namespace bevserve {

// Resizes and crops the images, once they are loaded, into packed RGB, [N,H,W,3].
Buffer SetUpResize(ProgramBuilder& program, const std::vector<SourceImage>& images);

// The same, into an encoder's input. This is the output `input`, if the client asked for that.
Buffer SetUpResizeAndNormalise(ProgramBuilder& program, const std::vector<SourceImage>& images,
                               const Normalisation& normalisation);

}  // namespace bevserve
