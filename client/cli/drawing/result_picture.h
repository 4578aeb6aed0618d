#pragma once

#include "absl/status/statusor.h"
#include "bevserve/v1/frame.pb.h"
#include "client/cli/commands.h"
#include "client/cli/drawing/canvas.h"
#include "client/cli/request.h"

namespace bevserve::cli {

// From left to right: the grid and any boxes from above, each map or set of voxels, and the boxes
// on the sample's images. The outputs must be dense. Fails if none of them can be drawn.
absl::StatusOr<Canvas> DrawResult(const v1::FrameResult& result, const Request& request,
                                  const InferFlags& flags);

}  // namespace bevserve::cli
