#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "server/device/backend.h"
#include "server/model/network_settings.h"
#include "server/model/networks.h"
#include "server/runtime/sample_outputs.h"
#include "server/runtime/synthetic_input.h"

namespace bevserve {

struct LoadingContext {
  const Backends& backends;
  const std::filesystem::path& plugin_folder;
  std::string_view model_name;
  std::string_view role;
  Priority priority = Priority::kHigh;  // of the network's stream
  bool may_have_frame_axis = false;     // whether its inputs may be [1,N,...] in place of [N,...]
};

// One row of an input, as the configuration has it.
struct WantedInput {
  std::string name;  // empty for the first, which takes whichever name is left over
  std::optional<DType> dtype;
  std::vector<int64_t> shape;
  SyntheticInput synthetic;  // what the batch check fills it with
};

// For the input that an entry of `inputs` describes.
WantedInput WantedFor(const ExtraInput& input);

struct OpenedNetwork {
  Copies copies;
  SampleOutputs sample;
};

// Opens the network on each device, checks it against the inputs, and warms it up. With no
// `batch_sizes`, the batch check chooses them.
absl::StatusOr<OpenedNetwork> OpenNetwork(const NetworkSettings& settings,
                                          const std::vector<WantedInput>& wanted,
                                          std::vector<int> batch_sizes, LoadingContext context);

// The network's outputs, under the names that its `outputs` gives. A list of the file's own names
// changes nothing, whatever its order.
absl::StatusOr<std::vector<TensorSpec>> NamedOutputs(const Network& network,
                                                     const NetworkSettings& settings);

// An output's own name, or else `output0` and so on.
std::string NameForClients(const std::vector<TensorSpec>& outputs, size_t index);
absl::Status CheckOutputName(const std::string& name, bool is_taken);

// For an error: "depth fp16 [1, 59, 16, 44], features ...".
std::string Names(const std::vector<TensorSpec>& specs);

}  // namespace bevserve
