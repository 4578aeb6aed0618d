// A frame's inputs beside its images, or its depth and features.
#pragma once

#include "server/core/frame.h"
#include "server/model/offers.h"

namespace bevserve {

// Checks `tensor` against the model's input of its name, and adds it to the frame's extras.
absl::Status AddExtra(const InputTensor& tensor, const InputOffer& offer, Frame& frame);

// Once the frame has its other inputs and its outputs: checks that it has the extras that its
// networks take, drops those of a head that will not run, and adds any calibration.
absl::Status CompleteExtras(Frame& frame);

}  // namespace bevserve
