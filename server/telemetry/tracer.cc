#include "server/telemetry/tracer.h"

#include <opentelemetry/sdk/resource/resource.h>
#include <opentelemetry/sdk/resource/resource_detector.h>
#include <opentelemetry/sdk/trace/samplers/parent_factory.h>
#include <opentelemetry/sdk/trace/samplers/trace_id_ratio_factory.h>
#include <opentelemetry/sdk/trace/tracer_provider.h>
#include <opentelemetry/trace/propagation/http_trace_context.h>

#include <atomic>
#include <optional>
#include <utility>

#include <ranges>

#include "common/quote.h"
#include "server/core/build_info.h"
#include "server/core/worker.h"
#include "server/telemetry/span_export.h"

namespace bevserve {
namespace {

namespace otel = opentelemetry;
namespace sdk = otel::sdk::trace;
using SpanHandle = otel::nostd::shared_ptr<otel::trace::Span>;
using Text = otel::nostd::string_view;

// Frames whose stages' spans are still to be made.
constexpr int kMostPending = 4096;
// Of one span. A frame can have two warnings for each camera.
constexpr int kMostEvents = 8;
constexpr std::chrono::seconds kLastFlush{1};

Text ToText(std::string_view text) { return {text.data(), text.size()}; }

class Headers final : public otel::context::propagation::TextMapCarrier {
 public:
  explicit Headers(const TraceContext& context) : context_(context) {}

  Text Get(Text name) const noexcept override {
    return name == otel::trace::propagation::kTraceParent ? context_.traceparent
                                                          : context_.tracestate;
  }
  void Set(Text /*name*/, Text /*value*/) noexcept override {}

 private:
  const TraceContext& context_;
};

otel::trace::SpanContext ParentOf(const TraceContext& context) {
  otel::context::Context none;
  return otel::trace::GetSpan(
             otel::trace::propagation::HttpTraceContext().Extract(Headers(context), none))
      ->GetContext();
}

std::string IdOf(const otel::trace::SpanContext& span) {
  if (!span.IsValid()) return "";
  std::array<char, size_t{2} * otel::trace::TraceId::kSize> digits{};
  span.trace_id().ToLowerBase16(digits);
  return {digits.begin(), digits.end()};
}

// OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES have the last word.
otel::sdk::resource::Resource DescribeProcess() {
  namespace resource = otel::sdk::resource;
  return resource::Resource::Create(
             {{"service.name", "bevserve"}, {"service.version", std::string(Version())}})
      .Merge(resource::OTELResourceDetector().Detect());
}

std::unique_ptr<sdk::Sampler> MakeSampler(Sampling sampling) {
  std::unique_ptr<sdk::Sampler> root = sdk::TraceIdRatioBasedSamplerFactory::Create(sampling.ratio);
  if (!sampling.follows_parent) return root;
  return sdk::ParentBasedSamplerFactory::Create(std::move(root));
}

Clock::duration Lasting(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

// One moment on both clocks. A span starts by the system's, and is measured by the steady one.
struct Instant {
  Clock::time_point steady;
  std::chrono::system_clock::time_point system;

  otel::trace::StartSpanOptions StartAfter(double seconds,
                                           const otel::trace::SpanContext& parent) const {
    otel::trace::StartSpanOptions options;
    options.start_steady_time = steady + Lasting(seconds);
    options.start_system_time = system + Lasting(seconds);
    options.parent = parent;
    return options;
  }
};

void EndAt(Clock::time_point end, otel::trace::Span& span) {
  otel::trace::EndSpanOptions options;
  options.end_steady_time = end;
  span.End(options);
}

void Describe(const Tracer::AnsweredFrame& frame, otel::trace::Span& span) {
  const absl::StatusOr<FrameResult>& result = frame.result;
  span.SetAttribute("bevserve.model", ToText(frame.model));
  span.SetAttribute("bevserve.frame.id", Printable(frame.id));
  span.SetAttribute("bevserve.status", absl::StatusCodeToString(result.status().code()));
  if (!result.ok())
    return span.SetStatus(otel::trace::StatusCode::kError, Printable(result.status().message()));
  span.SetAttribute("bevserve.plan_cached", result->plan_cached);
  for (const Warning& warning : result->warnings | std::views::take(kMostEvents))
    span.AddEvent(ToText(kWarningNames[static_cast<size_t>(warning.kind)]),
                  {{"message", warning.message}});
}

class SdkTracer final : public Tracer {
 public:
  SdkTracer(const std::string& url, Sampling sampling, Metrics& metrics)
      : metrics_(metrics),
        provider_(MakeSpanExport(url, metrics), DescribeProcess(), MakeSampler(sampling)),
        tracer_(provider_.GetTracer("bevserve", ToText(Version()))) {}

  ~SdkTracer() override {
    worker_.reset();
    provider_.ForceFlush(kLastFlush);
  }

  std::string Record(const TraceContext& parent, const AnsweredFrame& frame) override {
    const Clock::time_point now = Clock::now();
    const Instant received{frame.received,
                           std::chrono::system_clock::now() - (now - frame.received)};
    otel::trace::StartSpanOptions options = received.StartAfter(0, ParentOf(parent));
    options.kind = otel::trace::SpanKind::kServer;
    const SpanHandle span = tracer_->StartSpan(ToText(NameOf(frame.method)), options);
    if (!span->IsRecording()) return IdOf(span->GetContext());
    Describe(frame, *span);
    EndAt(now, *span);
    if (frame.result.ok()) PostStages(span->GetContext(), received, *frame.result);
    return IdOf(span->GetContext());
  }

 private:
  void PostStages(const otel::trace::SpanContext& frame, Instant received,
                  const FrameResult& result) {
    if (pending_ >= kMostPending) {
      const auto stages =
          std::ranges::count_if(result.times.seconds, &std::optional<double>::has_value);
      return metrics_.RecordSpans(stages, /*exported=*/false);
    }
    ++pending_;
    worker_->Post([=, this, times = result.times, starts = result.starts] {
      for (size_t i = 0; i < kStageNames.size(); ++i) {
        const std::optional<double> seconds = times.seconds[i];
        if (!seconds) continue;
        const double start = starts.seconds[i].value_or(0);
        EndAt(received.steady + Lasting(start + *seconds),
              *tracer_->StartSpan(ToText(kStageNames[i]), received.StartAfter(start, frame)));
      }
      --pending_;
    });
  }

  Metrics& metrics_;
  sdk::TracerProvider provider_;
  const otel::nostd::shared_ptr<otel::trace::Tracer> tracer_;
  std::atomic<int> pending_ = 0;
  std::unique_ptr<Worker> worker_ = std::make_unique<Worker>();
};

}  // namespace

TraceContext TraceContext::From(std::string_view traceparent, std::string_view tracestate) {
  constexpr size_t kMostStateBytes = 512;
  if (tracestate.size() > kMostStateBytes) {
    const size_t end = tracestate.rfind(',', kMostStateBytes);  // of the last whole entry
    tracestate = tracestate.substr(0, end == std::string_view::npos ? 0 : end);
  }
  return {std::string(traceparent), std::string(tracestate)};
}

std::string TraceContext::TraceId() const { return IdOf(ParentOf(*this)); }

std::unique_ptr<Tracer> Tracer::Start(const TracingOptions& options, Metrics& metrics) {
  const std::string url = TracesUrl(options);
  if (url.empty()) return nullptr;
  return std::make_unique<SdkTracer>(url, ChooseSampling(options), metrics);
}

}  // namespace bevserve
