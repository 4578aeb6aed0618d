#include "server/telemetry/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <array>
#include <unordered_map>

#include "absl/time/clock.h"
#include "server/telemetry/pipeline_metrics.h"

namespace bevserve {
namespace {

using absl::StatusCode;
using Counters = prometheus::Family<prometheus::Counter>;
using Gauges = prometheus::Family<prometheus::Gauge>;
using Histograms = prometheus::Family<prometheus::Histogram>;

constexpr std::array kMethodNames{"Infer",           "InferStream",      "ListModels",
                                  "ModelInfer",      "ModelStreamInfer", "ServerMetadata",
                                  "RepositoryIndex", "ModelReady",       "ModelMetadata",
                                  "ModelConfig",     "ModelStatistics",  "CheckRig"};
constexpr std::array kInferenceMethods{Method::kInfer, Method::kInferStream, Method::kModelInfer,
                                       Method::kModelStreamInfer};

// Registered at zero, so that a rate over them exists before the first failure.
constexpr std::array kUsualCodes{StatusCode::kOk,
                                 StatusCode::kCancelled,
                                 StatusCode::kInvalidArgument,
                                 StatusCode::kDeadlineExceeded,
                                 StatusCode::kResourceExhausted,
                                 StatusCode::kInternal,
                                 StatusCode::kUnavailable};

prometheus::Histogram::BucketBoundaries Buckets() {
  return {1e-5, 2e-5, 5e-5, 1e-4, 2e-4, 5e-4, 1e-3, 1.5e-3, 2e-3, 3e-3, 5e-3,
          7e-3, 0.01, 0.02, 0.05, 0.1,  0.2,  0.5,  1,      2,    5,    10};
}

Counters& MakeCounters(prometheus::Registry& registry, const char* name, const char* help) {
  return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
}

Gauges& MakeGauges(prometheus::Registry& registry, const char* name, const char* help) {
  return prometheus::BuildGauge().Name(name).Help(help).Register(registry);
}

Histograms& MakeHistograms(prometheus::Registry& registry, const char* name, const char* help) {
  return prometheus::BuildHistogram().Name(name).Help(help).Register(registry);
}

}  // namespace

std::string_view NameOf(Method method) { return kMethodNames[static_cast<size_t>(method)]; }

struct Metrics::Series {
  struct OfModel {
    prometheus::Histogram* call_seconds = nullptr;
    prometheus::Histogram* frame_seconds = nullptr;
    std::array<prometheus::Histogram*, kStageNames.size()> stage_seconds{};
    std::array<prometheus::Counter*, kWarningNames.size()> warnings{};
    prometheus::Histogram* batch_frames = nullptr;
  };

  prometheus::Registry registry;
  Counters& calls = MakeCounters(registry, "bevserve_calls_total", "Calls ended, by gRPC status.");
  Counters& frames = MakeCounters(registry, "bevserve_frames_total", "Frames answered, by status.");
  Counters& warnings =
      MakeCounters(registry, "bevserve_warnings_total", "Warnings sent in replies.");
  Histograms& call_seconds = MakeHistograms(
      registry, "bevserve_call_duration_seconds",
      "A successful unary call, from having the whole request to having written the reply.");
  Histograms& frame_seconds = MakeHistograms(
      registry, "bevserve_frame_duration_seconds",
      "A successful frame of a batch or a stream, from receipt to its result being ready.");
  Histograms& stage_seconds =
      MakeHistograms(registry, "bevserve_stage_duration_seconds", "A stage of a successful frame.");
  Histograms& batch_frames =
      MakeHistograms(registry, "bevserve_encoder_batch_frames",
                     "For each frame, how many shared its run of the encoder network.");
  Counters& jpegs = MakeCounters(registry, "bevserve_jpeg_images_total",
                                 "JPEG files in successful frames, by what decoded them.");
  prometheus::Counter& jpegs_on_device = jpegs.Add({{"decoder", "hardware"}});
  prometheus::Counter& jpegs_on_host = jpegs.Add({{"decoder", "cpu"}});
  Counters& missing_cameras =
      MakeCounters(registry, "bevserve_missing_cameras_total",
                   "Successful frames without a camera that their model expects.");
  prometheus::Counter& stalls =
      MakeCounters(registry, "bevserve_stalled_calls_total",
                   "Calls cancelled because their client stopped sending or reading.")
          .Add({});
  prometheus::Gauge& shared_bytes = prometheus::BuildGauge()
                                        .Name("bevserve_shared_memory_bytes")
                                        .Help("Pinned memory that is shared with clients.")
                                        .Register(registry)
                                        .Add({});
  prometheus::Gauge& shared_gpu_bytes = MakeGauges(registry, "bevserve_shared_gpu_memory_bytes",
                                                   "GPU memory that is shared with clients.")
                                            .Add({});
  Counters& reloads =
      MakeCounters(registry, "bevserve_credential_reloads_total",
                   "Changes to the TLS or token files, by whether they could be used.");
  prometheus::Counter& good_reloads = reloads.Add({{"result", "ok"}});
  prometheus::Counter& bad_reloads = reloads.Add({{"result", "failed"}});
  Gauges& certificate_expiry = MakeGauges(registry, "bevserve_certificate_expiry_time_seconds",
                                          "When the TLS files in use stop working, in Unix time.");
  Gauges& tokens = MakeGauges(registry, "bevserve_tokens", "Bearer tokens that are accepted.");
  Gauges& connections = MakeGauges(registry, "bevserve_connections", "Open gRPC connections.");
  Gauges& connection_limit = MakeGauges(registry, "bevserve_connection_limit",
                                        "The most gRPC connections that may be open.");
  Gauges& open_calls = MakeGauges(registry, "bevserve_open_calls", "Calls under way.");
  std::array<prometheus::Gauge*, kMethodNames.size()> open_calls_of{};
  Gauges& loaded_models = MakeGauges(
      registry, "bevserve_loaded_models",
      "Models in memory: those that are offered, and retired ones that frames still use.");
  Counters& model_reloads =
      MakeCounters(registry, "bevserve_model_reloads_total",
                   "Reloads of the models, by whether the files could be used.");
  prometheus::Counter& good_model_reloads = model_reloads.Add({{"result", "ok"}});
  prometheus::Counter& bad_model_reloads = model_reloads.Add({{"result", "failed"}});
  prometheus::Gauge& last_reload_failed =
      MakeGauges(registry, "bevserve_last_model_reload_failed",
                 "1 while the old models serve because the files cannot be used.")
          .Add({});
  Counters& spans = MakeCounters(registry, "bevserve_spans_total",
                                 "Trace spans, by whether the collector took them.");
  prometheus::Counter& exported_spans = spans.Add({{"result", "exported"}});
  prometheus::Counter& dropped_spans = spans.Add({{"result", "dropped"}});
  Mutex mutex;
  // By name. A reload keeps a model's series, as it does those of one that it removes.
  std::unordered_map<std::string, OfModel> of_model ABSL_GUARDED_BY(mutex);
  std::unordered_map<std::string, FrameTotals> totals ABSL_GUARDED_BY(mutex);

  void AddToTotals(const std::string& model, const absl::StatusOr<FrameResult>& result,
                   double seconds) {
    const MutexLock lock(mutex);
    FrameTotals& total = totals[model];
    total.last_unix_milliseconds = absl::ToUnixMillis(absl::Now());
    ++(result.ok() ? total.succeeded : total.failed);
    (result.ok() ? total.succeeded_seconds : total.failed_seconds) += seconds;
    for (size_t i = 0; result.ok() && i < kStageNames.size(); ++i)
      total.stages.seconds[i] =
          total.stages.seconds[i].value_or(0) + result->times.seconds[i].value_or(0);
  }

  OfModel Of(const std::string& model) {
    const MutexLock lock(mutex);
    return of_model.at(model);
  }

  prometheus::Gauge& Loaded(const Model& model) {
    return loaded_models.Add({{"model", model.name}, {"hash", model.hash}});
  }

  prometheus::Counter& Calls(Method method, const std::string& model, StatusCode code) {
    return calls.Add({{"method", kMethodNames[static_cast<size_t>(method)]},
                      {"model", model},
                      {"code", absl::StatusCodeToString(code)}});
  }

  prometheus::Counter& Frames(const std::string& model, StatusCode code) {
    return frames.Add({{"model", model}, {"code", absl::StatusCodeToString(code)}});
  }

  void Register(const Model& model) {
    const MutexLock lock(mutex);
    OfModel& series = of_model[model.name];
    series.call_seconds = &call_seconds.Add({{"model", model.name}}, Buckets());
    if (model.encoder) {
      series.batch_frames = &batch_frames.Add(
          {{"model", model.name}}, prometheus::Histogram::BucketBoundaries{1, 2, 3, 4, 6, 8, 16});
    }
    series.frame_seconds = &frame_seconds.Add({{"model", model.name}}, Buckets());
    for (size_t i = 0; i < kStageNames.size(); ++i) {
      series.stage_seconds[i] = &stage_seconds.Add(
          {{"model", model.name}, {"stage", std::string(kStageNames[i])}}, Buckets());
    }
    for (size_t i = 0; i < kWarningNames.size(); ++i) {
      series.warnings[i] =
          &warnings.Add({{"model", model.name}, {"code", std::string(kWarningNames[i])}});
    }
    for (const std::string& camera : model.settings.cameras) {
      missing_cameras.Add({{"model", model.name}, {"camera", camera}});
    }
    for (const StatusCode code : kUsualCodes) {
      for (const Method method : kInferenceMethods) Calls(method, model.name, code);
      Frames(model.name, code);
    }
    Frames(model.name, StatusCode::kFailedPrecondition);
    Frames(model.name, StatusCode::kAborted);
  }
};

Metrics::Metrics(const std::vector<ModelHandle>& models, const Pipeline& pipeline,
                 bool cpu_fallback)
    : pipeline_(pipeline), series_(std::make_unique<Series>()) {
  const auto add_gauge = [&](const char* name, const char* help) -> prometheus::Gauge& {
    return MakeGauges(series_->registry, name, help).Add({});
  };
  add_gauge("bevserve_start_time_seconds", "When the server started, in Unix time.")
      .SetToCurrentTime();
  add_gauge("bevserve_cpu_fallback", "1 if --backend auto found no GPU.").Set(cpu_fallback ? 1 : 0);
  for (const ModelHandle& model : models) AddModel(*model);
  for (const Method method : kInferenceMethods) {
    series_->open_calls_of[static_cast<size_t>(method)] =
        &series_->open_calls.Add({{"method", std::string(NameOf(method))}});
    for (const StatusCode code : kUsualCodes) series_->Calls(method, "", code);
    series_->Calls(method, "", StatusCode::kNotFound);
    series_->Calls(method, "", StatusCode::kUnauthenticated);
  }
  series_->open_calls.Add({{"method", "ListModels"}});  // always 0, but a release had it
  series_->Calls(Method::kListModels, "", StatusCode::kOk);
}

Metrics::~Metrics() = default;

void Metrics::AddModel(const Model& model) {
  series_->Register(model);
  series_->Loaded(model).Increment();
}

void Metrics::RemoveModel(const Model& model) {
  prometheus::Gauge& loaded = series_->Loaded(model);
  loaded.Decrement();
  if (loaded.Value() == 0) series_->loaded_models.Remove(&loaded);
}

void Metrics::RecordModelReload(bool succeeded) {
  (succeeded ? series_->good_model_reloads : series_->bad_model_reloads).Increment();
  series_->last_reload_failed.Set(succeeded ? 0 : 1);
}

void Metrics::RecordCall(Method method, const std::string& model, StatusCode code, double seconds) {
  if ((method == Method::kInfer || method == Method::kModelInfer) && code == StatusCode::kOk) {
    series_->Of(model).call_seconds->Observe(seconds);
  }
  series_->Calls(method, model, code).Increment();
}

void Metrics::RecordFrame(const std::string& model, const absl::StatusOr<FrameResult>& result,
                          double seconds) {
  series_->Frames(model, result.status().code()).Increment();
  series_->AddToTotals(model, result, seconds);
  if (!result.ok()) return;
  const Series::OfModel series = series_->Of(model);
  series.frame_seconds->Observe(seconds);
  if (result->encoder_batch_frames > 0) series.batch_frames->Observe(result->encoder_batch_frames);
  series_->jpegs_on_device.Increment(result->jpegs_on_device);
  series_->jpegs_on_host.Increment(result->jpegs_on_host);
  for (size_t i = 0; i < kStageNames.size(); ++i) {
    if (const auto stage = result->times.seconds[i]) series.stage_seconds[i]->Observe(*stage);
  }
  for (const Warning& warning : result->warnings) {
    series.warnings[static_cast<size_t>(warning.kind)]->Increment();
    if (warning.kind == WarningKind::kMissingCamera)
      series_->missing_cameras.Add({{"model", model}, {"camera", warning.camera}}).Increment();
  }
}

void Metrics::CountOpenCall(Method method, int change) {
  series_->open_calls_of[static_cast<size_t>(method)]->Increment(change);
}

void Metrics::SetSharedBytes(int64_t on_host, int64_t on_gpu) {
  series_->shared_bytes.Set(static_cast<double>(on_host));
  series_->shared_gpu_bytes.Set(static_cast<double>(on_gpu));
}

void Metrics::SetConnections(const char* listener, int open, int limit) {
  series_->connections.Add({{"listener", listener}}).Set(open);
  series_->connection_limit.Add({{"listener", listener}}).Set(limit);
}

void Metrics::SetCertificateExpiry(const char* file, int64_t unix_seconds) {
  const auto value = static_cast<double>(unix_seconds);
  // A new series starts at its value, since a scrape that saw 0 would take it to have expired.
  series_->certificate_expiry.Add({{"file", file}}, value).Set(value);
}

void Metrics::SetTokenCount(size_t tokens) {
  const auto value = static_cast<double>(tokens);
  series_->tokens.Add({}, value).Set(value);
}

void Metrics::RecordSpans(int64_t spans, bool exported) {
  (exported ? series_->exported_spans : series_->dropped_spans)
      .Increment(static_cast<double>(spans));
}

void Metrics::RecordStall() { series_->stalls.Increment(); }

void Metrics::RecordCredentialReload(bool succeeded) {
  (succeeded ? series_->good_reloads : series_->bad_reloads).Increment();
}

void Metrics::SetReceiving(int64_t bytes, int64_t limit_bytes, int64_t waiting_calls) {
  const auto set = [&](const char* name, const char* help, int64_t value) {
    MakeGauges(series_->registry, name, help).Add({}).Set(static_cast<double>(value));
  };
  set("bevserve_receive_bytes", "Requests in memory, and the room reserved for those being read.",
      bytes);
  set("bevserve_receive_limit_bytes", "The budget for requests in memory.", limit_bytes);
  set("bevserve_receive_waiting_calls", "Calls that wait for room to read a message.",
      waiting_calls);
}

FrameTotals Metrics::TotalsOf(const std::string& model) const {
  const MutexLock lock(series_->mutex);
  return series_->totals[model];
}

std::string Metrics::Scrape() const {
  const prometheus::TextSerializer serializer;
  return serializer.Serialize(CollectPipelineMetrics(pipeline_)) +
         serializer.Serialize(series_->registry.Collect());
}

}  // namespace bevserve
