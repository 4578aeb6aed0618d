#pragma once

#include <memory>

#include "client/cpp/channel.h"
#include "client/cpp/client.h"

namespace bevserve::client {

// A stream that goes on through as many calls as it takes.
std::unique_ptr<Stream> OpenResumingStream(std::shared_ptr<const Channel> channel,
                                           const v1::StreamSettings& settings, int retries);

}  // namespace bevserve::client
