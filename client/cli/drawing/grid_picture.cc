#include "client/cli/drawing/grid_picture.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <optional>
#include <vector>

#include "client/cli/bench/percentile.h"
#include "client/cli/drawing/top_view.h"
#include "client/cpp/tensor.h"
#include "kernels/status_macros.h"

namespace bevserve::cli {
namespace {

// A grid's values by cell, whatever their layout. Cells are numbered y * (cells along x) + x.
class Cells {
 public:
  Cells(std::vector<float> values, const v1::Grid& grid, bool channels_last)
      : values_(std::move(values)), grid_(grid), channels_last_(channels_last) {}

  int64_t count() const { return int64_t{grid_.x().cells()} * grid_.y().cells(); }
  int64_t channels() const { return std::ssize(values_) / count(); }

  double At(int64_t cell, int64_t channel) const {
    const int64_t width = grid_.x().cells();
    const int64_t place =
        grid_.axes() == v1::AXES_XY ? cell % width * grid_.y().cells() + cell / width : cell;
    return values_[channels_last_ ? place * channels() + channel : channel * count() + place];
  }

 private:
  std::vector<float> values_;
  const v1::Grid& grid_;
  bool channels_last_;
};

uint8_t ToByte(double share) {
  return static_cast<uint8_t>(std::lround(255 * std::clamp(share, 0.0, 1.0)));
}

// Dark blue through red and yellow to white.
Rgb Heat(double share) {
  return {ToByte(2.2 * share), ToByte(1.9 * share - 0.8),
          ToByte(std::max(0.45 - 1.3 * std::abs(share - 0.2), 4.5 * share - 3.6))};
}

struct Painted {
  std::vector<Rgb> cells;
  std::optional<double> hottest;  // the norm at the top of the heat scale
};

Painted PaintColours(const Cells& cells) {
  Painted painted{.cells = std::vector<Rgb>(cells.count(), kBackground)};
  for (int64_t cell = 0; cell < cells.count(); ++cell) {
    std::array<double, 4> sums{};
    for (int64_t c = 0; c < cells.channels(); ++c) sums[c % 4] += cells.At(cell, c);
    const auto [red, green, blue, points] = sums;
    if (points > 0)
      painted.cells[cell] = {ToByte(red / points), ToByte(green / points), ToByte(blue / points)};
  }
  return painted;
}

// Cells near a camera sum hundreds of points and far ones a few, so the scale is the square root of
// the norm, and ends at the 99th percentile of the occupied cells.
Painted PaintHeat(const Cells& cells) {
  std::vector<double> norms(cells.count());
  std::vector<double> occupied;
  for (int64_t cell = 0; cell < cells.count(); ++cell) {
    for (int64_t c = 0; c < cells.channels(); ++c) norms[cell] += std::pow(cells.At(cell, c), 2);
    norms[cell] = std::sqrt(norms[cell]);
    if (norms[cell] > 0) occupied.push_back(norms[cell]);
  }
  const double hottest = Percentile(occupied, 0.99);
  Painted painted{std::vector<Rgb>(cells.count(), kBackground), hottest};
  for (int64_t cell = 0; cell < cells.count(); ++cell) {
    if (norms[cell] > 0)
      painted.cells[cell] = Heat(std::sqrt(std::min(norms[cell] / hottest, 1.0)));
  }
  return painted;
}

// At the right of the strip below the cells.
void DrawHeatScale(const TopView& view, double hottest, double brightness, Canvas& canvas) {
  constexpr int kBarWidth = 170;
  const int left = canvas.width() - kMargin - kBarWidth;
  for (int x = 0; x < kBarWidth; ++x) {
    canvas.Fill(left + x, view.height() + kStripBarTop, 1, Canvas::kTextHeight,
                Dimmed(Heat(x / (kBarWidth - 1.0)), brightness));
  }
  for (const double share : {0.0, 0.5, 1.0}) {
    const std::string label = std::format("{:.3g}", hottest * share * share);
    const auto room = static_cast<double>(kBarWidth - Canvas::kLetterWidth * std::ssize(label));
    canvas.Write(left + static_cast<int>(share * room), view.height() + kStripTextTop, label, kInk);
  }
}

}  // namespace

absl::StatusOr<Canvas> DrawGrid(const v1::Tensor& tensor, const v1::Grid& grid, const v1::Rig& rig,
                                double brightness) {
  BEV_ASSIGN_OR_RETURN(std::vector<float> values, client::ToFloats(tensor));
  BEV_ASSIGN_OR_RETURN(const int64_t expected,
                       client::CountElements(std::array<int64_t, 4>{
                           grid.x().cells(), grid.y().cells(), grid.z().cells(), grid.channels()}));
  if (expected == 0 || expected != std::ssize(values)) {
    return Invalid("the grid's description does not match its tensor");
  }
  const Cells cells(std::move(values), grid, tensor.layout() == v1::LAYOUT_CHANNELS_LAST);
  Painted painted =
      grid.channel_kind() == v1::CHANNEL_KIND_COLOUR ? PaintColours(cells) : PaintHeat(cells);
  for (Rgb& colour : painted.cells) colour = Dimmed(colour, brightness);
  const TopView view(grid.x(), grid.y(), rig);
  Canvas canvas = view.Draw(painted.cells);
  if (painted.hottest) DrawHeatScale(view, *painted.hottest, brightness, canvas);
  return canvas;
}

}  // namespace bevserve::cli
