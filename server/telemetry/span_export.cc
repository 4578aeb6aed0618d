#include "server/telemetry/span_export.h"

#include <opentelemetry/exporters/otlp/otlp_http_exporter_factory.h>
#include <opentelemetry/exporters/otlp/otlp_http_exporter_options.h>
#include <opentelemetry/sdk/common/global_log_handler.h>
#include <opentelemetry/sdk/trace/batch_span_processor.h>
#include <opentelemetry/sdk/trace/batch_span_processor_options.h>
#include <opentelemetry/sdk/trace/exporter.h>
#include <spdlog/spdlog.h>

#include <atomic>
#include <utility>

#include "common/quote.h"

namespace bevserve {
namespace {

namespace otel = opentelemetry;
namespace sdk = otel::sdk::trace;
namespace sdk_log = otel::sdk::common::internal_log;
using otel::sdk::common::ExportResult;
using Timeout = std::chrono::microseconds;

// A frame has about ten spans, so this is a second of them at the highest rates.
constexpr int64_t kMostQueued = 1 << 15;
constexpr size_t kLargestBatch = 2048;
constexpr std::chrono::milliseconds kBatchDelay{500};
constexpr std::chrono::seconds kExportTimeout{2};
// OTLP asks for another try after 429, 502, 503 and 504. These all fit in the timeout.
constexpr uint32_t kMostAttempts = 4;
constexpr std::chrono::milliseconds kFirstBackoff{200};

// The OTLP exporter returns success whatever happens. All that tells of a failure is an error that
// it logs on the exporting thread.
thread_local bool sdk_logged_an_error = false;

// The SDK has a line for every batch that fails.
class DebugLog final : public sdk_log::LogHandler {
  void Handle(sdk_log::LogLevel level, const char* /*file*/, int /*line*/, const char* message,
              const otel::sdk::common::AttributeMap& /*attributes*/) noexcept override {
    sdk_logged_an_error |= level == sdk_log::LogLevel::Error;
    spdlog::debug("OpenTelemetry: {}", Printable(message));
  }
};

struct Backlog {
  std::atomic<int64_t> spans = 0;
  std::atomic<bool> is_abandoned = false;
};

class CountingExporter final : public sdk::SpanExporter {
 public:
  CountingExporter(const std::string& url, std::shared_ptr<Backlog> backlog, Metrics& metrics)
      : backlog_(std::move(backlog)), metrics_(metrics) {
    // It starts from the OTEL_EXPORTER_OTLP_ variables.
    otel::exporter::otlp::OtlpHttpExporterOptions options;
    options.url = url;
    options.timeout = kExportTimeout;
    options.retry_policy_max_attempts = kMostAttempts;
    options.retry_policy_initial_backoff = kFirstBackoff;
    exporter_ = otel::exporter::otlp::OtlpHttpExporterFactory::Create(options);
  }

  std::unique_ptr<sdk::Recordable> MakeRecordable() noexcept override {
    return exporter_->MakeRecordable();
  }

  ExportResult Export(
      const otel::nostd::span<std::unique_ptr<sdk::Recordable>>& spans) noexcept override {
    backlog_->spans -= std::ssize(spans);
    if (backlog_->is_abandoned) return ExportResult::kFailure;
    sdk_logged_an_error = false;
    const ExportResult result = exporter_->Export(spans);
    const bool worked = result == ExportResult::kSuccess && !sdk_logged_an_error;
    metrics_.RecordSpans(std::ssize(spans), worked);
    if (std::exchange(was_working_, worked) == worked) return result;
    if (worked) {
      spdlog::info("the OTLP collector takes spans again");
    } else {
      spdlog::warn(
          "the OTLP collector does not take spans, so they are dropped; --log-level debug says "
          "why");
    }
    return result;
  }

  bool ForceFlush(Timeout timeout) noexcept override { return exporter_->ForceFlush(timeout); }
  bool Shutdown(Timeout timeout) noexcept override { return exporter_->Shutdown(timeout); }

 private:
  const std::shared_ptr<Backlog> backlog_;
  Metrics& metrics_;
  std::unique_ptr<sdk::SpanExporter> exporter_;
  bool was_working_ = true;
};

// The SDK's own processor does not say what it drops, and empties its whole queue as it shuts down.
class CountingProcessor final : public sdk::BatchSpanProcessor {
 public:
  CountingProcessor(const std::string& url, std::shared_ptr<Backlog> backlog, Metrics& metrics)
      : BatchSpanProcessor(std::make_unique<CountingExporter>(url, backlog, metrics), Options()),
        backlog_(std::move(backlog)),
        metrics_(metrics) {}

  void OnEnd(std::unique_ptr<sdk::Recordable>&& span) noexcept override {
    if (backlog_->spans >= kMostQueued) return metrics_.RecordSpans(1, /*exported=*/false);
    ++backlog_->spans;
    BatchSpanProcessor::OnEnd(std::move(span));
  }

  bool Shutdown(Timeout timeout) noexcept override {
    backlog_->is_abandoned = true;
    return BatchSpanProcessor::Shutdown(timeout);
  }

 private:
  static sdk::BatchSpanProcessorOptions Options() {
    sdk::BatchSpanProcessorOptions options;
    options.max_queue_size = 2 * kMostQueued;  // so that it never fills
    options.max_export_batch_size = kLargestBatch;
    options.schedule_delay_millis = kBatchDelay;
    return options;
  }

  const std::shared_ptr<Backlog> backlog_;
  Metrics& metrics_;
};

}  // namespace

std::unique_ptr<sdk::SpanProcessor> MakeSpanExport(const std::string& url, Metrics& metrics) {
  sdk_log::GlobalLogHandler::SetLogHandler(
      std::shared_ptr<sdk_log::LogHandler>(std::make_shared<DebugLog>()));
  return std::make_unique<CountingProcessor>(url, std::make_shared<Backlog>(), metrics);
}

}  // namespace bevserve
