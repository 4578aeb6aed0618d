#pragma once

#include "absl/status/statusor.h"
#include "server/core/request.h"
#include "server/frontend/oip/parameters.h"
#include "server/frontend/oip/raw_contents.h"

namespace bevserve::oip {

// Raw payloads are not copied.
absl::StatusOr<Request> ReadRequest(const ReceivedRequest& received, const Parameters& parameters,
                                    ModelHandle model);

}  // namespace bevserve::oip
