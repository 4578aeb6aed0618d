#include "client/cli/drawing/legend.h"

#include <algorithm>

namespace bevserve::cli {
namespace {

// Easy to tell apart, on a dark background and on a photograph. There are enough for the 18 classes
// of Occ3D-nuScenes.
constexpr std::array<Rgb, 18> kPalette{{{255, 158, 0},
                                        {0, 200, 255},
                                        {255, 60, 60},
                                        {60, 230, 90},
                                        {200, 110, 255},
                                        {255, 240, 40},
                                        {255, 120, 200},
                                        {0, 160, 140},
                                        {70, 110, 255},
                                        {255, 215, 180},
                                        {170, 110, 40},
                                        {170, 255, 220},
                                        {150, 160, 0},
                                        {255, 0, 255},
                                        {160, 160, 175},
                                        {175, 200, 255},
                                        {0, 130, 20},
                                        {170, 30, 90}}};
constexpr int kRowHeight = Canvas::kTextHeight + 8;
constexpr int kSwatchWidth = Canvas::kTextHeight + 6;  // with the space after it

}  // namespace

Rgb ColourOfClass(int label) {
  const auto colours = static_cast<int>(kPalette.size());
  const int round = label / colours;  // each time round the palette is darker
  return Dimmed(kPalette[label % colours], 1 / (1 + 0.4 * round));
}

Canvas WithLegend(const Canvas& picture, std::string_view title,
                  const std::map<int, std::string>& classes) {
  int letters = 0;
  for (const auto& [label, text] : classes) letters = std::max<int>(letters, std::ssize(text));
  const int column_width = kSwatchWidth + (letters + 2) * Canvas::kLetterWidth;
  const int columns = std::max(1, (picture.width() - kMargin) / column_width);
  const int rows = 1 + (static_cast<int>(classes.size()) + columns - 1) / columns;

  Canvas canvas(picture.width(), picture.height() + rows * kRowHeight, kBlack);
  canvas.Paste(0, 0, picture);
  canvas.Write(kMargin, picture.height(), title, kInk);
  int index = 0;
  for (const auto& [label, text] : classes) {
    const int left = kMargin + index % columns * column_width;
    const int top = picture.height() + (1 + index / columns) * kRowHeight;
    canvas.Fill(left, top, Canvas::kTextHeight, Canvas::kTextHeight, ColourOfClass(label));
    canvas.Write(left + kSwatchWidth, top, text, kInk);
    ++index;
  }
  return canvas;
}

}  // namespace bevserve::cli
