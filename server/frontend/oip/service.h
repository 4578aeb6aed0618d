#pragma once

#include <memory>

#include "server/frontend/rpc/server_parts.h"
#include "server/frontend/rpc/service.h"

namespace bevserve::oip {

// inference.GRPCInferenceService: the Open Inference Protocol. `parts` must outlive it.
std::unique_ptr<Service> MakeInferenceService(const ServerParts& parts);

}  // namespace bevserve::oip
