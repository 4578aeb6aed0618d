#include "client/cli/canvas.h"

#include <png.h>

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace bevserve::cli {
namespace {

constexpr int kDot = 2;  // pixels along a side of one dot of the font

// Glyphs of 3 x 5 dots: an octal digit for each row from the top, with the left dot as its 4.
constexpr std::string_view kLetters = "0123456789.+-^forwadme";
constexpr std::array<std::string_view, kLetters.size()> kGlyphs{
    "75557", "26227", "71747", "71317", "55711", "74717", "74757", "71222",
    "75757", "75717", "00002", "02720", "00700", "27222", "74644", "25552",
    "65655", "55775", "25755", "65556", "57755", "74647"};

}  // namespace

Canvas::Canvas(int width, int height, Rgb background)
    : width_(width), height_(height), pixels_(static_cast<size_t>(width) * height, background) {}

void Canvas::Fill(int left, int top, int width, int height, Rgb colour) {
  for (int64_t y = std::max(top, 0); y < std::min(top + height, height_); ++y) {
    for (int x = std::max(left, 0); x < std::min(left + width, width_); ++x) {
      pixels_[y * width_ + x] = colour;
    }
  }
}

void Canvas::Write(int left, int top, std::string_view text, Rgb colour) {
  for (const char letter : text) {
    if (const size_t glyph = kLetters.find(letter); glyph != std::string_view::npos) {
      for (int dot = 0; dot < 15; ++dot) {
        if (((kGlyphs[glyph][dot / 3] - '0') & (4 >> dot % 3)) == 0) continue;
        Fill(left + dot % 3 * kDot, top + dot / 3 * kDot, kDot, kDot, colour);
      }
    }
    left += kLetterWidth;
  }
}

absl::StatusOr<std::string> Canvas::EncodePng() const {
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.width = width_;
  image.height = height_;
  image.format = PNG_FORMAT_RGB;
  png_alloc_size_t size = 0;
  std::string file;
  const auto write = [&](char* out) {
    return png_image_write_to_memory(&image, out, &size, 0, pixels_.data(), 0, nullptr) != 0;
  };
  if (write(nullptr)) {  // measures
    file.resize(size);
    if (write(file.data())) return file;
  }
  return absl::InternalError(absl::StrCat("encoding the picture: ", image.message));
}

}  // namespace bevserve::cli
