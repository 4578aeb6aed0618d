#pragma once

#include "kernels/encoded_view.h"
#include "server/program/program.h"

namespace bevserve {

// Where a frame's depth and features will be, and in what form.
struct Encoded {
  Buffer depth;  // none if every point weighs 1
  Buffer features;
  EncodedView form;  // whose pointers are null

  EncodedView In(const FrameMemory& memory) const {
    EncodedView view = form;
    view.depth.data = memory.At(depth);
    view.features.data = memory.At(features);
    return view;
  }
};

}  // namespace bevserve
