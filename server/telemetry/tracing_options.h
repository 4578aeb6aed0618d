// The flags for tracing, and OpenTelemetry's environment variables, which stand in for those that
// are not given.
#pragma once

#include <optional>
#include <string>

namespace bevserve {

struct TracingOptions {
  std::string endpoint;         // a collector's OTLP/HTTP address
  std::optional<double> ratio;  // of the frames whose calls bring no trace context
};

// Where spans go, or else empty if tracing is off.
std::string TracesUrl(const TracingOptions& options);

struct Sampling {
  double ratio = 1;
  bool follows_parent = true;  // if there is one
};

Sampling ChooseSampling(const TracingOptions& options);

}  // namespace bevserve
