// The messages of BevService's two inference methods.
#pragma once

#include <memory>

#include "server/frontend/rpc/protocol.h"

namespace bevserve {

std::unique_ptr<Protocol> NewInferProtocol();
std::unique_ptr<Protocol> NewInferStreamProtocol();

}  // namespace bevserve
