#include "common/quote.h"

#include <cstddef>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace bevserve {
namespace {

// Bytes in the well-formed UTF-8 sequence that starts `text`, or 0 if there is none.
size_t SequenceLength(absl::string_view text) {
  const auto byte = [&](size_t i) { return static_cast<unsigned char>(text[i]); };
  if (byte(0) < 0x80) return 1;
  if (byte(0) < 0xC2 || byte(0) > 0xF4) return 0;
  const size_t length = 2U + (byte(0) >= 0xE0 ? 1U : 0U) + (byte(0) >= 0xF0 ? 1U : 0U);
  if (text.size() < length) return 0;
  char32_t code = byte(0) & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xC0U) != 0x80U) return 0;
    code = (code << 6U) | (byte(i) & 0x3FU);
  }
  const bool overlong = (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  return overlong || surrogate || code > 0x10FFFF ? 0 : length;
}

}  // namespace

std::string Printable(absl::string_view text, size_t longest) {
  std::string out;
  while (!text.empty() && out.size() < longest) {
    const size_t length = SequenceLength(text);
    const absl::string_view piece = text.substr(0, length == 0 ? 1 : length);
    absl::StrAppend(&out, length > 1 || piece == "'" ? std::string(piece) : absl::CEscape(piece));
    text.remove_prefix(piece.size());
  }
  return text.empty() ? out : out + "...";
}

std::string Quote(absl::string_view text) { return absl::StrCat("\"", Printable(text), "\""); }

}  // namespace bevserve
