#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/exec/pipeline.h"
#include "server/model/model.h"

namespace bevserve {

enum class Method : uint8_t {
  kInfer,
  kInferStream,
  kListModels,
  kModelInfer,
  kModelStreamInfer,
  kServerMetadata,
  kRepositoryIndex,
  kModelReady,
  kModelMetadata,
  kModelConfig,
  kModelStatistics,
  kCheckRig
};

// As its service names it.
std::string_view NameOf(Method method);

// One model's frames since the server started, by any protocol.
struct FrameTotals {
  int64_t succeeded = 0;
  int64_t failed = 0;
  double succeeded_seconds = 0;
  double failed_seconds = 0;
  StageTimes stages;  // of those that succeeded
  int64_t last_unix_milliseconds = 0;
};

// The server's Prometheus series. Every label's values come from the configuration or a fixed list,
// never from a request. Thread-safe.
class Metrics {
 public:
  // `pipeline` must outlive it. `cpu_fallback` says that the CPU computes for want of a GPU.
  Metrics(const std::vector<ModelHandle>& models, const Pipeline& pipeline,
          bool cpu_fallback = false);
  ~Metrics();

  // For a model that is about to be offered, and one that is about to be freed.
  void AddModel(const Model& model);
  void RemoveModel(const Model& model);
  void RecordModelReload(bool succeeded);

  // In these two, `model` is empty if the client named none that is served. Only a unary inference
  // call's duration is kept.
  void RecordCall(Method method, const std::string& model, absl::StatusCode code, double seconds);
  void RecordFrame(const std::string& model, const absl::StatusOr<FrameResult>& result,
                   double seconds);

  // For as long as a call is open: +1 and then -1.
  void CountOpenCall(Method method, int change);
  void SetSharedBytes(int64_t on_host, int64_t on_gpu);
  // `listener` and `file` are label values.
  void SetConnections(const char* listener, int open, int limit);
  void SetCertificateExpiry(const char* file, int64_t unix_seconds);
  void SetTokenCount(size_t tokens);
  void RecordStall();
  void RecordSpans(int64_t spans, bool exported);
  void RecordCredentialReload(bool succeeded);
  void SetReceiving(int64_t bytes, int64_t limit_bytes, int64_t waiting_calls);

  FrameTotals TotalsOf(const std::string& model) const;
  // The text exposition format.
  std::string Scrape() const;

 private:
  struct Series;

  const Pipeline& pipeline_;
  std::unique_ptr<Series> series_;
};

}  // namespace bevserve
