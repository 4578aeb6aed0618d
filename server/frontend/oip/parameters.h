#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "inference/inference.pb.h"
#include "server/core/request.h"

namespace bevserve::oip {

// Where a request belongs. These are read first, since a frame with another mistake still has its
// place in its sequence.
struct SequenceParameters {
  std::string id;  // empty if it has none
  bool id_is_uuid = false;
  bool starts = false;
  bool ends = false;
  bool resets_history = false;
};

absl::StatusOr<SequenceParameters> ReadSequenceParameters(
    const inference::ModelInferRequest& request);

absl::StatusOr<std::string> ReadModelHash(const inference::ModelInferRequest& request);

// What else it asks for beside its inputs. docs/triton-clients.md explains each parameter.
struct Parameters {
  bool key_frame = false;
  FileOptions file;
  Encoding image_encoding = Encoding::kUnspecified;
  RequestedYuvMatrix yuv_matrix = RequestedYuvMatrix::kUnspecified;
  bool full_range = false;
  RequestedLayout features_layout = RequestedLayout::kUnspecified;
  std::vector<OutputRequest> outputs;
};

// Passes over those that it does not know, unless they would change what a tensor means.
absl::StatusOr<Parameters> ReadParameters(const inference::ModelInferRequest& request);

}  // namespace bevserve::oip
