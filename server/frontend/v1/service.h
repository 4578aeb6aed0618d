#pragma once

#include <memory>

#include "server/frontend/server_parts.h"
#include "server/frontend/service.h"

namespace bevserve {

// bevserve.v1.BevService. `parts` must outlive it.
std::unique_ptr<Service> MakeBevService(const ServerParts& parts);

}  // namespace bevserve
