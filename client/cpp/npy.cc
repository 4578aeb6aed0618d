#include "client/cpp/npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cpp/tensor.h"
#include "common/quote.h"
#include "kernels/status_macros.h"

namespace bevserve::client {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kMostAxes = 8;

struct Header {
  std::vector<int64_t> shape;
  size_t element_bytes = 0;
  bool big_endian = false;
  bool column_major = false;
};

// Removes the magic, version and header from the front of `file`, and returns the header's text.
absl::StatusOr<std::string_view> TakeHeader(std::string_view& file) {
  if (file.starts_with("PK")) {
    return Invalid("it is a zip archive, as from numpy.savez or torch.save; use numpy.save");
  }
  if (!file.starts_with(kMagic) || file.size() < 12) return Invalid("it is not a .npy file");
  const size_t length_bytes = file[kMagic.size()] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, file.data() + kMagic.size() + 2, length_bytes);
  file.remove_prefix(kMagic.size() + 2 + length_bytes);
  if (length > file.size()) return Invalid("it is truncated in its header");
  const std::string_view header = file.substr(0, length);
  file.remove_prefix(length);
  return header;
}

// The header is a Python dict literal. Returns what lies between `key:` and the next of `ends`.
absl::StatusOr<std::string_view> ValueOf(std::string_view header, std::string_view key,
                                         std::string_view ends) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) return Invalid("its header has no ", key);
  const size_t start = std::min(header.find_first_not_of(" '\"(", colon + 1), header.size());
  return header.substr(start, header.find_first_of(ends, start) - start);
}

absl::StatusOr<Header> ParseHeader(std::string_view text) {
  Header header;
  BEV_ASSIGN_OR_RETURN(const std::string_view type, ValueOf(text, "descr", "'\""));
  if (type.size() != 3 || (type[0] != '<' && type[0] != '>') || type[1] != 'f' ||
      (type[2] != '2' && type[2] != '4' && type[2] != '8')) {
    return Invalid("its dtype is ", Quote(type), "; save float16, float32 or float64");
  }
  header.big_endian = type[0] == '>';
  header.element_bytes = type[2] - '0';
  BEV_ASSIGN_OR_RETURN(const std::string_view order, ValueOf(text, "fortran_order", ",}"));
  header.column_major = order.starts_with("True");
  BEV_ASSIGN_OR_RETURN(const std::string_view shape, ValueOf(text, "shape", ")"));
  for (const std::string_view extent : absl::StrSplit(shape, ',', absl::SkipWhitespace())) {
    if (header.shape.size() == kMostAxes ||
        !absl::SimpleAtoi(extent, &header.shape.emplace_back())) {
      return Invalid("its shape, ", Quote(shape), ", cannot be read");
    }
  }
  return header;
}

template <typename T>
std::vector<float> ReadValues(std::string_view data, bool big_endian) {
  std::vector<float> values(data.size() / sizeof(T));
  for (size_t i = 0; i < values.size(); ++i) {
    std::array<char, sizeof(T)> bytes{};
    std::memcpy(bytes.data(), data.data() + i * sizeof(T), sizeof(T));
    if (big_endian) std::ranges::reverse(bytes);
    values[i] = static_cast<float>(std::bit_cast<T>(bytes));
  }
  return values;
}

std::vector<float> ToRowMajor(const std::vector<float>& values, const std::vector<int64_t>& shape) {
  std::vector<float> out(values.size());
  for (int64_t stored = 0; stored < std::ssize(values); ++stored) {
    int64_t rest = stored;
    int64_t index = 0;
    for (const int64_t extent : shape) {
      index = index * extent + rest % extent;
      rest /= extent;
    }
    out[index] = values[stored];
  }
  return out;
}

}  // namespace

absl::StatusOr<Array> ParseNpy(std::string_view file) {
  BEV_ASSIGN_OR_RETURN(const std::string_view text, TakeHeader(file));
  BEV_ASSIGN_OR_RETURN(const Header header, ParseHeader(text));
  BEV_ASSIGN_OR_RETURN(const int64_t count, CountElements(header.shape));
  if (const size_t bytes = count * header.element_bytes; file.size() != bytes) {
    return Invalid("it has ", file.size(), " bytes of data, but its header calls for ", bytes);
  }
  Array array{.shape = header.shape, .stored_as_fp16 = header.element_bytes == 2};
  if (header.element_bytes == 2) array.values = ReadValues<_Float16>(file, header.big_endian);
  if (header.element_bytes == 4) array.values = ReadValues<float>(file, header.big_endian);
  if (header.element_bytes == 8) array.values = ReadValues<double>(file, header.big_endian);
  if (header.column_major) array.values = ToRowMajor(array.values, array.shape);
  return array;
}

absl::StatusOr<std::string> FormatNpy(const v1::Tensor& tensor) {
  // In the order of the API's DataType. A description ends in its size.
  constexpr std::array<std::string_view, 6> kTypes{"<f4", "<f2", "<i4", "<i8", "|u1", "|b1"};
  const size_t type = tensor.dtype() - v1::DATA_TYPE_FP32;
  BEV_ASSIGN_OR_RETURN(const int64_t count, CountElements(tensor.shape()));
  if (type >= kTypes.size() ||
      std::cmp_not_equal(tensor.data().size(), count * (kTypes[type].back() - '0'))) {
    return Invalid("the tensor is not a dense array of a known dtype");
  }
  std::string header = absl::StrCat(
      "{'descr': '", kTypes[type], "', 'fortran_order': False, 'shape': (",
      absl::StrJoin(tensor.shape(), ", "), tensor.shape_size() == 1 ? "," : "", "), }");
  // Padded with spaces and a newline, so that the data starts at a multiple of 64 bytes.
  const size_t preamble = kMagic.size() + 4;
  header.resize((preamble + header.size() + 64) / 64 * 64 - preamble, ' ');
  header.back() = '\n';
  std::string file(kMagic);
  file += {1, 0, static_cast<char>(header.size() % 256), static_cast<char>(header.size() / 256)};
  file += header;
  absl::AppendCordToString(tensor.data(), &file);
  return file;
}

absl::StatusOr<std::filesystem::path> NpyPath(const std::filesystem::path& folder,
                                              std::string_view name) {
  if (name.find('/') != std::string_view::npos || Printable(name) != name) {
    return Invalid("the tensor ", Quote(name), " cannot be a file's name");
  }
  return folder / absl::StrCat(name, ".npy");
}

}  // namespace bevserve::client
