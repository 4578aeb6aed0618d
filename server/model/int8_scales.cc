#include "server/model/int8_scales.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "common/quote.h"
#include "common/read_file.h"
#include "kernels/status_macros.h"

namespace bevserve {
namespace {

constexpr int kScalesFormat = 1;
constexpr int64_t kMostConvolutions = 1 << 16;

absl::StatusOr<std::vector<float>> ParseScales(std::string_view text,
                                               std::string_view network_hash) try {
  const auto file = nlohmann::json::parse(text);
  if (file.at("format") != kScalesFormat)
    return Invalid("this server reads only format ", kScalesFormat);
  if (file.at("network").get<std::string>() != network_hash)
    return Invalid("it is for another file of the network; run `bevtools quantise` again");
  std::vector<float> scales;
  for (const nlohmann::json& layer : file.at("layers")) {
    const auto number = layer.at("convolution").get<int64_t>();
    const auto scale = layer.at("scale").get<float>();
    if (number < 0 || number >= kMostConvolutions || !std::isnormal(scale) || scale < 0)
      return Invalid("convolution ", number, ": give a number from 0, and a scale above 0");
    scales.resize(std::max<size_t>(scales.size(), number + 1));
    scales[number] = scale;
  }
  if (scales.empty()) return Invalid("it has no layers; leave out `precision` and `scales`");
  return scales;
} catch (const nlohmann::json::exception& error) {
  return Invalid("it is not a file of scales: ", Printable(error.what()));
}

}  // namespace

absl::StatusOr<std::vector<float>> ReadInt8Scales(const std::filesystem::path& path,
                                                  std::string_view network_hash) {
  return ParseFile(path, [&](std::string_view text) { return ParseScales(text, network_hash); });
}

}  // namespace bevserve
