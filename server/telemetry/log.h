#pragma once

#include <string_view>

namespace bevserve {

// Sends spdlog's default logger, and gRPC's own messages, to standard error: as lines of text, or
// with `format` "json" as one object a line. Call once.
void SetUpLogging(std::string_view format, std::string_view level);

}  // namespace bevserve
