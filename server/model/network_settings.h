#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/views.h"

namespace YAML {  // NOLINT(readability-identifier-naming): yaml-cpp's
class Node;
}

namespace bevserve {

// The values of an input's `from`. docs/networks.md says what each holds.
enum class InputSource : uint8_t {
  kRequest,
  kCalibration,
  kPoints,
  kEarlier,
  kCameraMotion,
  kHasEarlier,
  kEgoMotion,
  kTimeStep
};

inline constexpr std::string_view kPointsName = "points";  // as a client sends them

// A network's input beside the images or the grid.
struct ExtraInput {
  std::string name;
  InputSource source = InputSource::kRequest;
  std::vector<int64_t> shape;  // of one row; empty for InputSource::kPoints, which has the model's
  std::optional<DType> dtype;
  std::string output;  // for InputSource::kEarlier
  bool warp = false;   // likewise, for a head

  bool looks_back() const { return source >= InputSource::kEarlier; }
};

// An encoder's `output_layout`. One that is not given is told from its output's shape.
struct OutputLayouts {
  std::optional<Layout> depth;
  std::optional<Layout> features;
};

// An entry's `encoder`, `grid_network` or `head` mapping.
struct NetworkSettings {
  std::filesystem::path path;
  std::string file_hash;               // from HashNetwork()
  std::string provider;                // empty: the back end's own device
  std::filesystem::path engine_cache;  // this network's own folder, inside the configured one
  bool cuda_graphs = true;
  std::optional<bool> optimise;  // by default on a GPU, since a CPU gains nothing
  std::filesystem::path scales_file;
  std::vector<float> int8_scales;  // from ReadInt8Scales(); empty without `precision: int8`
  std::filesystem::path record_ranges;
  std::optional<DType> dtype;  // of the input
  Layout layout = Layout::kChannelsFirst;
  bool is_volume = false;  // `layout` is nczyx
  std::vector<std::filesystem::path> libraries;
  std::vector<std::string> library_hashes;
  std::vector<ExtraInput> inputs;
  std::vector<std::string> outputs;
  std::vector<int> batch_sizes;

  // For an encoder.
  bool has_frame_axis = false;  // `layout` is bnchw or bnhwc
  OutputLayouts output_layouts;
  bool depth_is_logits = true;
  bool depth_is_stated = false;

  bool uses_or_prepares_int8() const { return !scales_file.empty() || !record_ranges.empty(); }

  bool takes(InputSource source) const {
    return std::ranges::count(inputs, source, &ExtraInput::source) > 0;
  }
  bool looks_back() const { return std::ranges::any_of(inputs, &ExtraInput::looks_back); }
};

enum class NetworkRole : uint8_t { kEncoder, kGridNetwork, kHead };

// Paths are relative to `folder`. Reads the network's files, for their hash.
absl::StatusOr<NetworkSettings> ParseNetwork(const YAML::Node& node, NetworkRole role,
                                             const std::filesystem::path& folder);

// The settings that shape a network's results, for a model's hash. It must never change for
// settings that exist.
std::string CanonicalText(const NetworkSettings& settings);

}  // namespace bevserve
