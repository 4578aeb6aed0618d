// What a loaded model takes and gives, by name. Steps add these as they load, and validation and
// both protocols read them.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/core/frame.h"
#include "server/program/program_builder.h"

namespace bevserve {

// An input that a client may send.
struct InputOffer {
  enum class For : uint8_t { kResize, kPool, kEncoder, kHead };

  For part;
  TensorSpec spec;  // an extent of -1 is the frame's own, such as its number of cameras
  // Set for an input that a step reads in its own way, rather than hands to a network.
  absl::StatusOr<ExtraTensor> (*read)(const InputTensor&) = nullptr;

  bool goes_to_network() const {
    return (part == For::kEncoder || part == For::kHead) && read == nullptr;
  }
};

// What runs along one axis of an output.
struct MapAxis {
  std::string name;
  double origin = 0;
  double cell_size = 0;
};

// Where one of a head's outputs will be.
struct PlacedOutput {
  Buffer data;
  Buffer rows;  // an int32_t among the flags, if the number of rows varies
};

// An output that a client may ask for by name.
struct OutputOffer {
  Origin origin = Origin::kHead;
  // For an encoder's, it has one camera's row. For a grid it has only the name.
  TensorSpec spec;
  std::optional<Layout> layout;
  bool rows_vary = false;  // `spec` then has the most
  std::vector<std::string> classes;
  std::vector<MapAxis> axes;

  // For an output that a step makes from others, which these index in HeadNetwork::offers. The step
  // is set up only for a frame that needs it. `output` is null if only later steps do.
  std::vector<size_t> made_from;
  bool is_stateful = false;  // it makes a call's frames a sequence
  // The host makes it in the reply, from outputs that the client must ask for too.
  bool is_made_in_reply = false;
  std::function<PlacedOutput(ProgramBuilder&, std::span<const PlacedOutput> offers,
                             const Output* output)>
      set_up;
};

}  // namespace bevserve
