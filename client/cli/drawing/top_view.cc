#include "client/cli/drawing/top_view.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <vector>

namespace bevserve::cli {
namespace {

constexpr int kLongerSide = 800;
constexpr int kLeastWidth = 480;  // holds the strip
constexpr int kStripHeight = 44;

std::array<double, 2> EndsOf(const v1::GridAxis& axis) {
  return {axis.origin(), axis.origin() + axis.cells() * axis.cell_size()};
}

// -1 outside the axis.
int64_t CellAlong(const v1::GridAxis& axis, double coordinate) {
  const double cell = std::floor((coordinate - axis.origin()) / axis.cell_size());
  return cell >= 0 && cell < axis.cells() ? static_cast<int64_t>(cell) : -1;
}

}  // namespace

TopView::TopView(v1::GridAxis x, v1::GridAxis y, const v1::Rig& rig)
    : x_(std::move(x)), y_(std::move(y)) {
  if (const auto& m = rig.ego_to_grid(); m.size() >= 12) {
    ego_to_grid_.m = {{{m[0], m[1], m[3]}, {m[4], m[5], m[7]}}};
  }
  // A grid that stands on its edge has no view from above, and is drawn by its own axes.
  if (!Inverse(ego_to_grid_)) ego_to_grid_ = {};
  grid_to_ego_ = Inverse(ego_to_grid_).value_or(Affine2());
  std::vector<double> xs;
  std::vector<double> ys;
  for (const double corner_x : EndsOf(x_)) {
    for (const double corner_y : EndsOf(y_)) {
      const Vec2 corner = Apply(grid_to_ego_, {corner_x, corner_y});
      xs.push_back(corner.x);
      ys.push_back(corner.y);
    }
  }
  const auto [back, front] = std::ranges::minmax(xs);
  const auto [right, left] = std::ranges::minmax(ys);
  // A whole number of pixels to a cell keeps the cells even.
  const int cells = std::max(x_.cells(), y_.cells());
  const int side = cells <= kLongerSide ? kLongerSide / cells * cells : std::min(cells, 4096);
  front_ = front;
  left_ = left;
  pixels_per_metre_ = side / std::max(front - back, left - right);
  width_ = static_cast<int>(std::lround((left - right) * pixels_per_metre_));
  height_ = static_cast<int>(std::lround((front - back) * pixels_per_metre_));
}

Canvas TopView::Draw(std::span<const Rgb> cells) const {
  Canvas canvas(std::max(width_, kLeastWidth), height_ + kStripHeight, kBackground);
  for (int row = 0; row < height_ && !cells.empty(); ++row) {
    for (int column = 0; column < width_; ++column) {
      const Vec2 at = Apply(ego_to_grid_, {front_ - (row + 0.5) / pixels_per_metre_,
                                           left_ - (column + 0.5) / pixels_per_metre_});
      const int64_t x = CellAlong(x_, at.x);
      const int64_t y = CellAlong(y_, at.y);
      if (x >= 0 && y >= 0) canvas.Fill(column, row, 1, 1, cells[y * x_.cells() + x]);
    }
  }
  DrawScale(canvas);
  return canvas;
}

Vec2 TopView::PixelOf(Vec3 point) const {
  const Vec2 ego = Apply(grid_to_ego_, {point.x, point.y});
  return {(left_ - ego.y) * pixels_per_metre_ - 0.5, (front_ - ego.x) * pixels_per_metre_ - 0.5};
}

void TopView::DrawScale(Canvas& canvas) const {
  canvas.Fill(0, height_, canvas.width(), kStripHeight, kBlack);
  // The longest of 1, 2 or 5 times a power of ten that fits.
  const double most = 170 / pixels_per_metre_;
  double metres = std::pow(10, std::floor(std::log10(most)));
  if (const double spare = most / metres; spare >= 2) metres *= spare >= 5 ? 5 : 2;
  canvas.Fill(kMargin, height_ + kStripBarTop + 3,
              static_cast<int>(std::lround(metres * pixels_per_metre_)), 4, kInk);
  canvas.Write(kMargin, height_ + kStripTextTop, std::format("{:g} m", metres), kInk);
  canvas.Write(canvas.width() / 2 - 36, height_ + kStripTextTop, "^ forward", kInk);
}

}  // namespace bevserve::cli
