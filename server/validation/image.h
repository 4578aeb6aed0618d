#pragma once

#include "absl/status/statusor.h"
#include "kernels/geometry/view_transform.h"
#include "server/core/frame.h"
#include "server/core/request.h"

namespace bevserve {

// Checks one camera's image, without decoding it. An error names the field. `video` is null unless
// the frame is on a stream that has had video.
absl::StatusOr<ImageInput> ReadImage(const InputTensor& tensor, const Preprocessing& steps,
                                     const VideoTurn* video);

}  // namespace bevserve
