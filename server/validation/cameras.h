#pragma once

#include <cstddef>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/core/frame.h"

namespace bevserve {

// The index of the camera with this name. The error lists those that the rig has.
absl::StatusOr<size_t> FindCamera(const Rig& rig, std::string_view name);

// Sets the frame's rig: the request's, less any expected cameras that sent nothing, in the order
// that the encoder expects, and with the ego motion folded in. Cameras that the model does not
// expect, or lacks, are an error unless it allows them with a warning.
absl::Status ReadCameras(const Request& request, Frame& frame);

}  // namespace bevserve
