#pragma once

#include "kernels/detail/boxes/decoding.h"

namespace bevserve::cpu {

// Writes the boxes task by task, each task's best first, and fills the rest of the
// decoding.most_boxes() rows with zeros.
BoxReport DecodeBoxes(const BoxDecoding& decoding, const BoxMaps& maps, Box* boxes);

// The most memory that it takes for itself.
int64_t BoxScratchBytes(const BoxDecoding& decoding);

}  // namespace bevserve::cpu
