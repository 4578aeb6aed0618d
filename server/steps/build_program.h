#pragma once

#include "server/program/program.h"

namespace bevserve {

// The steps that make a frame's outputs on one device. Any thread may call it.
Program BuildProgram(const Frame& frame, const DeviceResources& device);

}  // namespace bevserve
