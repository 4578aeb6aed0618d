#include "server/telemetry/tracing_options.h"

#include <spdlog/spdlog.h>

#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/quote.h"

namespace bevserve {
namespace {

// OpenTelemetry takes an empty variable for an unset one.
std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return std::string(absl::StripAsciiWhitespace(value == nullptr ? "" : value));
}

std::string Keyword(const char* name) { return absl::AsciiStrToLower(Variable(name)); }

std::string WithTracesPath(std::string_view endpoint) {
  constexpr std::string_view kPath = "/v1/traces";
  return absl::StrCat(absl::StripSuffix(absl::StripSuffix(endpoint, "/"), kPath), kPath);
}

}  // namespace

std::string TracesUrl(const TracingOptions& options) {
  if (Keyword("OTEL_SDK_DISABLED") == "true") return "";
  if (const std::string exporters = Keyword("OTEL_TRACES_EXPORTER");
      !exporters.empty() && !absl::StrContains(exporters, "otlp"))
    return "";
  if (!options.endpoint.empty()) return WithTracesPath(options.endpoint);

  // This one is the whole address, whatever its path.
  std::string url = Variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT");
  if (const std::string base = Variable("OTEL_EXPORTER_OTLP_ENDPOINT");
      url.empty() && !base.empty())
    url = WithTracesPath(base);
  std::string protocol = Keyword("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL");
  if (protocol.empty()) protocol = Keyword("OTEL_EXPORTER_OTLP_PROTOCOL");
  if (url.empty() || protocol != "grpc") return url;
  spdlog::warn(
      "tracing is off: the environment names a collector for OTLP over gRPC, and the server "
      "sends only HTTP; give --otlp-endpoint, usually with port 4318");
  return "";
}

// The standard says to log a value that is not understood, and to go on with the default.
Sampling ChooseSampling(const TracingOptions& options) {
  if (options.ratio) return {*options.ratio};
  const std::string sampler = Keyword("OTEL_TRACES_SAMPLER");
  if (sampler.empty()) return {};
  std::string_view root = sampler;
  const bool follows_parent = absl::ConsumePrefix(&root, "parentbased_");
  if (root == "always_on" || root == "always_off")
    return {root == "always_on" ? 1.0 : 0.0, follows_parent};
  if (root != "traceidratio") {
    spdlog::warn("OTEL_TRACES_SAMPLER: there is no sampler {}, so it is ignored", Quote(sampler));
    return {};
  }
  const std::string argument = Variable("OTEL_TRACES_SAMPLER_ARG");
  if (double ratio = 0; absl::SimpleAtod(argument, &ratio) && ratio >= 0 && ratio <= 1)
    return {ratio, follows_parent};
  if (!argument.empty())
    spdlog::warn("OTEL_TRACES_SAMPLER_ARG: {} is not from 0 to 1, so it is ignored",
                 Quote(argument));
  return {1, follows_parent};
}

}  // namespace bevserve
