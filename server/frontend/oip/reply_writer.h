#pragma once

#include "absl/strings/cord.h"
#include "inference/inference.pb.h"
#include "server/core/result.h"
#include "server/model/model.h"

namespace bevserve::oip {

// A serialised ModelInferResponse, whose tensors are not copied. `response` has the request's
// names.
absl::Cord WriteResponse(inference::ModelInferResponse response, const Model& model,
                         const FrameResult& result, double server_seconds);

}  // namespace bevserve::oip
