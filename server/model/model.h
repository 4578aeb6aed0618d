#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/geometry/view_transform.h"
#include "server/core/history.h"
#include "server/model/network_settings.h"
#include "server/runtime/sample_outputs.h"

namespace bevserve {

struct EncoderNetwork;
struct Frame;
struct GridNetwork;
struct HeadNetwork;
struct Model;
class Network;

enum class Encoder : uint8_t { kNone, kColour, kNetwork };

// The order of the planes that a network expects. The colour encoder always gives red first.
enum class ColourOrder : uint8_t { kRgb, kBgr };

// A step that makes outputs from the head's.
struct StepAfterHead {
  std::string key;
  // Once the head is open: checks the step's settings against it, and adds to its offers.
  std::function<absl::Status(const Model&, const SampleOutputs&, HeadNetwork&)> attach;
};

// A model's keys, as its entry and its preset gave them.
struct ModelSettings {
  ImageSize input_size;
  Fit fit = Fit::kCover;
  std::optional<double> resize_scale;
  ResizeFilter resize_filter = ResizeFilter::kBicubic;
  double bottom_margin = 0;
  ColourOrder colour_order = ColourOrder::kRgb;
  std::string code_base;  // empty if it is not known
  std::array<float, 3> mean = Normalisation().mean;
  std::array<float, 3> deviation = Normalisation().deviation;
  Encoder encoder = Encoder::kNone;
  NetworkSettings encoder_network;  // for Encoder::kNetwork
  int channels = 0;                 // 0 if not given
  std::optional<NetworkSettings> grid_network;
  std::optional<HistorySettings> history;
  std::optional<NetworkSettings> head;
  std::vector<StepAfterHead> after_head;
  std::vector<std::string> cameras;  // empty if any will do
  std::optional<bool> strict_cameras;
  int stride = 0;
  Range depth;
  DepthSpacing depth_spacing = DepthSpacing::kLinear;
  DepthAlong depth_along = DepthAlong::kAxis;
  Range x_range;
  Range y_range;
  Range z_range;
  Axes axes = Axes::kYX;
  Rounding rounding = Rounding::kTruncate;
  Splat splat = Splat::kNearest;
  std::optional<double> depth_threshold;
  bool fixed_rig = false;  // its frames repeat their calibration, so plans are used again
  // What the optional steps add to the hash, by their keys' places in server/steps/keys.cc.
  std::map<size_t, std::string> step_hash_texts;

  // Those of the encoder, the grid network and the head that it has.
  std::vector<const NetworkSettings*> networks() const;
  bool allows_missing_cameras() const { return !cameras.empty() && !strict_cameras.value_or(true); }
};

struct Model {
  std::string name;
  ModelSettings settings;
  ViewTransform view;
  std::string hash;   // of the settings and the networks' files
  std::string entry;  // its YAML, which has the keys that the hash leaves out too
  // Null until LoadNetworks(), and where there is none.
  std::shared_ptr<const EncoderNetwork> encoder;
  std::shared_ptr<const GridNetwork> grid_network;
  std::shared_ptr<const HeadNetwork> head;

  // The feature channels that every frame has, or 0 if each frame's tensors decide.
  int channels() const {
    return settings.encoder == Encoder::kColour ? kColourChannels : settings.channels;
  }
  std::span<const ExtraInput> head_inputs() const {
    return settings.head ? settings.head->inputs : std::span<const ExtraInput>();
  }
  // Whether some step of it keeps state for a sequence.
  bool has_state() const;
  // A head with memory runs on every frame that joins grids, even for one with no outputs.
  bool RunsHeadFor(const Frame& frame) const;
  // Its networks' copies on one device.
  std::vector<const Network*> NetworksOn(size_t device) const;
  // How many earlier frames' grids are joined to the current one's.
  int earlier_grids() const { return settings.history ? settings.history->frames : 0; }
};

// Names of models and tensors become metric labels, file names and words on command lines.
absl::Status CheckName(std::string_view name);

// An error names the key.
absl::StatusOr<Model> MakeModel(std::string name, ModelSettings settings);

// The error lists the models that there are.
absl::StatusOr<const Model*> FindModel(const std::vector<Model>& models, std::string_view name);
absl::Status NoSuchModel(std::string_view name, std::span<const std::string_view> known);

}  // namespace bevserve
