#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "inference/inference.pb.h"
#include "server/core/request.h"

namespace bevserve::oip {

// What a request asks for beside its inputs. docs/triton-clients.md explains each parameter.
struct Parameters {
  std::string model_hash;
  std::string sequence_id;  // empty if it has none
  bool sequence_start = false;
  bool sequence_end = false;
  Encoding image_encoding = Encoding::kUnspecified;
  RequestedYuvMatrix yuv_matrix = RequestedYuvMatrix::kUnspecified;
  bool full_range = false;
  RequestedLayout features_layout = RequestedLayout::kUnspecified;
  std::vector<OutputRequest> outputs;
};

// Passes over those that it does not know, unless they would change what a tensor means.
absl::StatusOr<Parameters> ReadParameters(const inference::ModelInferRequest& request);

}  // namespace bevserve::oip
