// An encoder's input `from: points`: a lidar's depth image for each camera.
#pragma once

#include "server/model/offers.h"
#include "server/steps/load/extras.h"

namespace bevserve {

InputOffer PointsOffer();

// Projects the frame's points into each camera's input. Returns where the images will be.
Buffer SetUpDepthImage(ProgramBuilder& program, const ExtrasLoader& extras, DType dtype);

}  // namespace bevserve
