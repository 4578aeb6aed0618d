#include "server/telemetry/log.h"

#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <nlohmann/json.hpp>
#include <string>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/escaping.h"

namespace bevserve {
namespace {

// The message as a JSON string, with its quotes.
class JsonMessage final : public spdlog::custom_flag_formatter {
 public:
  void format(const spdlog::details::log_msg& message, const std::tm& /*time*/,
              spdlog::memory_buf_t& out) override {
    const nlohmann::json text = std::string(message.payload.begin(), message.payload.end());
    out.append(text.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  }
  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<JsonMessage>();
  }
};

class AbseilSink final : public absl::LogSink {
 public:
  void Send(const absl::LogEntry& entry) override {
    spdlog::level::level_enum level = spdlog::level::debug;
    if (entry.log_severity() == absl::LogSeverity::kWarning) level = spdlog::level::warn;
    if (entry.log_severity() >= absl::LogSeverity::kError) level = spdlog::level::err;
    spdlog::log(level, "{}: {}", entry.source_basename(), absl::CEscape(entry.text_message()));
  }
};

}  // namespace

void SetUpLogging(std::string_view format, std::string_view level) {
  auto formatter = std::make_unique<spdlog::pattern_formatter>(spdlog::pattern_time_type::utc);
  formatter->add_flag<JsonMessage>('*').set_pattern(
      format == "json" ? R"({"time":"%Y-%m-%dT%T.%fZ","level":"%l","message":%*})"
                       : "%Y-%m-%dT%T.%eZ %l: %v");
  spdlog::set_default_logger(spdlog::stderr_logger_mt("bevserve"));
  spdlog::set_formatter(std::move(formatter));
  spdlog::set_level(spdlog::level::from_str(std::string(level)));

  static AbseilSink sink;
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(&sink);
}

}  // namespace bevserve
