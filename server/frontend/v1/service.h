#pragma once

#include <memory>

#include "server/frontend/rpc/server_parts.h"
#include "server/frontend/rpc/service.h"

namespace bevserve {

// bevserve.v1.BevService. `parts` must outlive it.
std::unique_ptr<Service> MakeBevService(const ServerParts& parts);

}  // namespace bevserve
