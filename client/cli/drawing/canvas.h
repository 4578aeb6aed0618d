#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/geometry/transform.h"

namespace bevserve::cli {

using Rgb = std::array<uint8_t, 3>;

inline constexpr Rgb kBlack{0, 0, 0};
inline constexpr Rgb kBackground{16, 16, 20};
inline constexpr Rgb kInk{235, 235, 235};
inline constexpr int kMargin = 12;  // pixels between a picture's edge and its text

// `brightness` is from 0 to 1.
Rgb Dimmed(Rgb colour, double brightness);

// A picture in memory. Drawing beyond its edges is clipped.
class Canvas {
 public:
  static constexpr int kTextHeight = 10;
  static constexpr int kLetterWidth = 8;

  Canvas(int width, int height, Rgb background);

  int width() const { return width_; }
  int height() const { return height_; }
  std::span<Rgb> pixels() { return pixels_; }  // row by row

  void Fill(int left, int top, int width, int height, Rgb colour);

  // The centre of the top left pixel is (0, 0).
  void Line(Vec2 from, Vec2 to, int thickness, Rgb colour);

  void Paste(int left, int top, const Canvas& picture);

  // At a size that is no larger. Each pixel is the mean of those that it stands for.
  Canvas Shrunk(int width, int height) const;

  // The font has digits, capitals and a few signs. Other characters become question marks.
  void Write(int left, int top, std::string_view text, Rgb colour);

  absl::StatusOr<std::string> EncodePng() const;

 private:
  int width_;
  int height_;
  std::vector<Rgb> pixels_;
};

}  // namespace bevserve::cli
