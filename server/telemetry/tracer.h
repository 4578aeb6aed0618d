#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/core/result.h"
#include "server/telemetry/metrics.h"

namespace bevserve {

struct TracingOptions {
  std::string endpoint;  // a collector's OTLP/HTTP address; empty turns tracing off
  double ratio = 1;      // of the frames whose calls bring no trace context
};

// A call's W3C Trace Context headers. Either may be empty.
struct TraceContext {
  std::string traceparent;
  std::string tracestate;

  // In hexadecimal, or empty if it has no valid one.
  std::string TraceId() const;
};

// Exports a span for each frame, and one inside it for each stage. They are made afterwards from
// the times in the frame's result, on another thread, so no step has code for them. Thread-safe.
class Tracer {
 public:
  struct AnsweredFrame {
    Method method;
    std::string_view model;
    std::string_view id;
    Clock::time_point received;
    const absl::StatusOr<FrameResult>& result;
  };

  // `metrics` must outlive it. It waits up to a second for the last spans when it is destroyed.
  static std::unique_ptr<Tracer> Start(const TracingOptions& options, Metrics& metrics);
  virtual ~Tracer() = default;

  // Never waits for the collector. Returns the trace's id.
  virtual std::string Record(const TraceContext& parent, const AnsweredFrame& frame) = 0;
};

}  // namespace bevserve
