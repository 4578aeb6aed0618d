#include "client/cli/drawing/canvas.h"

#include <png.h>

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace bevserve::cli {
namespace {

constexpr int kDot = 2;  // pixels along a side of one dot of the font
// In pixels. Clipping a longer line, as of a box from an untrained head, would lose all precision.
constexpr double kLongestLine = 1e12;

// Glyphs of 3 x 5 dots: an octal digit for each row from the top, with the left dot as its 4.
constexpr std::string_view kLetters = "0123456789abcdefghijklmnopqrstuvwxyz .,:+-_/^?";
constexpr std::array<std::string_view, kLetters.size()> kGlyphs{
    "75557", "26227", "71747", "71317", "55711", "74717", "74757", "71222", "75757", "75717",
    "25755", "65656", "34443", "65556", "74647", "74644", "34553", "55755", "72227", "11152",
    "55655", "44447", "57755", "75555", "25552", "65644", "25563", "65655", "34216", "72222",
    "55557", "55552", "55775", "55255", "55222", "71247", "00000", "00002", "00024", "02020",
    "02720", "00700", "00007", "11244", "27222", "61202"};

// Narrows [first, last], a range of t, to where start + t * step is within [0, size].
void Clip(double start, double step, double size, double& first, double& last) {
  if (step == 0) {
    if (start < 0 || start > size) last = -1;
    return;
  }
  const double at_zero = -start / step;
  const double at_size = (size - start) / step;
  first = std::max(first, std::min(at_zero, at_size));
  last = std::min(last, std::max(at_zero, at_size));
}

}  // namespace

Rgb Dimmed(Rgb colour, double brightness) {
  for (uint8_t& value : colour) value = static_cast<uint8_t>(std::lround(value * brightness));
  return colour;
}

Canvas::Canvas(int width, int height, Rgb background)
    : width_(width), height_(height), pixels_(static_cast<size_t>(width) * height, background) {}

void Canvas::Fill(int left, int top, int width, int height, Rgb colour) {
  for (int64_t y = std::max(top, 0); y < std::min(top + height, height_); ++y) {
    for (int x = std::max(left, 0); x < std::min(left + width, width_); ++x) {
      pixels_[y * width_ + x] = colour;
    }
  }
}

void Canvas::Line(Vec2 from, Vec2 to, int thickness, Rgb colour) {
  const Vec2 step{to.x - from.x, to.y - from.y};
  const double length = std::hypot(step.x, step.y);
  if (!(length < kLongestLine)) return;
  double first = 0;
  double last = 1;
  Clip(from.x, step.x, width_, first, last);
  Clip(from.y, step.y, height_, first, last);
  if (first > last) return;
  const auto dots = static_cast<int>(std::ceil((last - first) * length)) + 1;
  const double offset = (thickness - 1) / 2.0;
  for (int i = 0; i <= dots; ++i) {
    const double t = std::lerp(first, last, static_cast<double>(i) / dots);
    Fill(static_cast<int>(std::lround(from.x + t * step.x - offset)),
         static_cast<int>(std::lround(from.y + t * step.y - offset)), thickness, thickness, colour);
  }
}

void Canvas::Paste(int left, int top, const Canvas& picture) {
  for (int64_t y = std::max(top, 0); y < std::min(top + picture.height_, height_); ++y) {
    for (int x = std::max(left, 0); x < std::min(left + picture.width_, width_); ++x) {
      pixels_[y * width_ + x] = picture.pixels_[(y - top) * picture.width_ + x - left];
    }
  }
}

Canvas Canvas::Shrunk(int width, int height) const {
  Canvas shrunk(width, height, kBlack);
  std::vector<std::array<int, 4>> sums(shrunk.pixels_.size());  // red, green, blue and a count
  for (int64_t y = 0; y < height_; ++y) {
    const int64_t row = (2 * y + 1) * height / (2 * height_);  // that holds this row's centre
    for (int64_t x = 0; x < width_; ++x) {
      std::array<int, 4>& sum = sums[row * width + (2 * x + 1) * width / (2 * width_)];
      for (int c = 0; c < 3; ++c) sum[c] += pixels_[y * width_ + x][c];
      ++sum[3];
    }
  }
  for (size_t i = 0; i < sums.size(); ++i) {
    for (int c = 0; c < 3; ++c)
      shrunk.pixels_[i][c] = static_cast<uint8_t>(sums[i][c] / sums[i][3]);
  }
  return shrunk;
}

void Canvas::Write(int left, int top, std::string_view text, Rgb colour) {
  for (const char letter : text) {
    const size_t glyph = std::min(kLetters.find(absl::ascii_tolower(letter)), kLetters.find('?'));
    for (int dot = 0; dot < 15; ++dot) {
      if (((kGlyphs[glyph][dot / 3] - '0') & (4 >> dot % 3)) == 0) continue;
      Fill(left + dot % 3 * kDot, top + dot / 3 * kDot, kDot, kDot, colour);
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
