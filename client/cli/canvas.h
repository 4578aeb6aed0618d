#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace bevserve::cli {

using Rgb = std::array<uint8_t, 3>;

// A picture in memory. Drawing beyond its edges is clipped.
class Canvas {
 public:
  static constexpr int kTextHeight = 10;
  static constexpr int kLetterWidth = 8;

  Canvas(int width, int height, Rgb background);

  int width() const { return width_; }
  int height() const { return height_; }

  void Fill(int left, int top, int width, int height, Rgb colour);

  // The font has only what a legend needs: digits, . + - ^ and the letters of "forward", m and e.
  void Write(int left, int top, std::string_view text, Rgb colour);

  absl::StatusOr<std::string> EncodePng() const;

 private:
  int width_;
  int height_;
  std::vector<Rgb> pixels_;
};

}  // namespace bevserve::cli
