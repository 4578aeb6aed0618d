#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/core/result.h"
#include "server/telemetry/metrics.h"
#include "server/telemetry/tracing_options.h"

namespace bevserve {

// A call's W3C Trace Context headers. Either may be empty.
struct TraceContext {
  // Every queued span holds the state, so it keeps only the 512 bytes that the standard asks for.
  static TraceContext From(std::string_view traceparent, std::string_view tracestate);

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

  // Null if tracing is off. `metrics` must outlive it. It waits up to a second for the last spans
  // when it is destroyed.
  static std::unique_ptr<Tracer> Start(const TracingOptions& options, Metrics& metrics);
  virtual ~Tracer() = default;

  // Never waits for the collector. Returns the trace's id.
  virtual std::string Record(const TraceContext& parent, const AnsweredFrame& frame) = 0;
};

}  // namespace bevserve
