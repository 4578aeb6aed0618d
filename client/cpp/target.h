#pragma once

#include <string_view>

namespace bevserve::client {

// Whether every address of this gRPC target is a loopback address or a Unix socket.
bool IsOnThisHost(std::string_view target);

}  // namespace bevserve::client
