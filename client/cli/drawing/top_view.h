#pragma once

#include <span>

#include "bevserve/v1/model.pb.h"
#include "bevserve/v1/rig.pb.h"
#include "client/cli/drawing/canvas.h"
#include "kernels/geometry/transform.h"

namespace bevserve::cli {

// A rectangle of cells as seen from above, with the vehicle's forward up and its left to the left,
// whatever the rig's ego_to_grid.
class TopView {
 public:
  // Each axis has at least one cell.
  TopView(v1::GridAxis x, v1::GridAxis y, const v1::Rig& rig);

  // The cells in these colours, numbered y * (cells along x) + x, over a strip that has the scale.
  // With no colours the cells are left empty.
  Canvas Draw(std::span<const Rgb> cells) const;

  // Where a point of the grid's frame is in that picture.
  Vec2 PixelOf(Vec3 point) const;

  // Of the cells, in pixels. The strip starts at this row.
  int height() const { return height_; }

 private:
  void DrawScale(Canvas& canvas) const;

  v1::GridAxis x_;
  v1::GridAxis y_;
  Affine2 ego_to_grid_;
  Affine2 grid_to_ego_;
  double front_ = 0;  // the ego frame's x at the picture's top
  double left_ = 0;   // and its y at the picture's left
  double pixels_per_metre_ = 1;
  int width_ = 0;
  int height_ = 0;
};

// Where the strip's bars and their labels start, in pixels below TopView::height().
inline constexpr int kStripBarTop = 10;
inline constexpr int kStripTextTop = kStripBarTop + Canvas::kTextHeight + 4;

}  // namespace bevserve::cli
