// A model's networks, with what the server needs to know to feed them and to read them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "kernels/detail/join/job.h"
#include "kernels/geometry/image.h"
#include "server/model/offers.h"
#include "server/runtime/network.h"

namespace bevserve {

// A network on each of the server's devices, in their order. They all have the same shapes.
using Copies = std::vector<std::unique_ptr<Network>>;

// Where the depth or the features are among an encoder's outputs.
struct EncoderPart {
  size_t output = 0;
  int64_t offset = 0;  // in bytes
  DType dtype = DType::kFloat32;
  Strides strides;
};

// Its first input is the images, a row for each camera. The others follow in the order configured.
struct EncoderNetwork {
  Copies copies;
  Normalisation normalisation;
  EncoderPart depth;
  EncoderPart features;
  bool depth_is_logits = true;
  int channels = 0;
  std::map<size_t, size_t> earlier_outputs;  // for each input from the earlier frame, which output
  std::map<size_t, std::string> further_outputs;  // the names of those that are only for clients
  std::vector<InputOffer> extra_inputs;
  std::vector<OutputOffer> offers;
};

// How a network takes or gives one frame's grid.
struct GridForm {
  DType dtype = DType::kFloat32;
  GridOrder order = GridOrder::kChannelsFirst;
  int channels = 0;  // in each level

  bool operator==(const GridForm&) const = default;
};

// It has a row for each grid.
struct GridNetwork {
  Copies copies;
  GridForm input;
  GridForm output;
  bool has_chosen_batch_sizes = false;  // by the user
};

// Its first input is the joined grid. The others follow in the order configured.
struct HeadNetwork {
  Copies copies;
  GridForm input;                            // of each of the grids that are joined
  bool has_chosen_batch_sizes = false;       // by the user
  std::vector<TensorSpec> outputs;           // the network's, under the names that requests use
  std::map<size_t, size_t> earlier_outputs;  // for each input that is a memory, which output
  std::vector<InputOffer> extra_inputs;
  // One for each of `outputs`, and then those that later steps make.
  std::vector<OutputOffer> offers;
};

}  // namespace bevserve
