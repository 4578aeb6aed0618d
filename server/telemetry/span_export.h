#pragma once

#include <opentelemetry/sdk/trace/processor.h>

#include <memory>
#include <string>

#include "server/telemetry/metrics.h"

namespace bevserve {

// Sends spans to the collector at `url` in batches, from a bounded queue. It counts those that
// are lost, and logs when the collector stops and starts taking them. Its Shutdown() gives up on
// those that are left. `metrics` must outlive it.
std::unique_ptr<opentelemetry::sdk::trace::SpanProcessor> MakeSpanExport(const std::string& url,
                                                                         Metrics& metrics);

}  // namespace bevserve
