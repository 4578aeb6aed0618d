// Boxes as outlines in their classes' colours. They are in the grid's frame, and later ones are
// drawn over earlier ones.
#pragma once

#include <span>

#include "client/cli/drawing/canvas.h"
#include "client/cli/drawing/top_view.h"
#include "client/cpp/boxes.h"
#include "kernels/geometry/rig.h"

namespace bevserve::cli {

// Onto a picture that `view` drew. A line runs from each box's centre to its front.
void DrawBoxesFromAbove(std::span<const client::DetectedBox> boxes, const TopView& view,
                        Canvas& canvas);

// Onto a camera's image, with edges bent as its lens bends them, and a cross on each box's front.
// `image_to_canvas` starts from the pixels that the camera's intrinsics describe.
void DrawBoxesOnImage(std::span<const client::DetectedBox> boxes, const Camera& camera,
                      const Affine3& ego_to_grid, const Affine2& image_to_canvas, Canvas& canvas);

}  // namespace bevserve::cli
