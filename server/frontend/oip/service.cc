#include "server/frontend/oip/service.h"

#include "inference/inference.grpc.pb.h"
#include "server/core/build_info.h"
#include "server/frontend/oip/descriptions.h"
#include "server/frontend/oip/names.h"
#include "server/frontend/oip/protocols.h"
#include "server/frontend/rpc/query.h"

namespace bevserve::oip {
namespace {

using Api = inference::GRPCInferenceService;
using Bytes = grpc::ByteBuffer;
using Context = grpc::CallbackServerContext;
using UnaryReactor = grpc::ServerUnaryReactor;

using InferenceMethods =
    Api::WithGenericMethod_ModelInfer<Api::WithGenericMethod_ModelStreamInfer<Api::Service>>;
using ServerMethods = Api::WithRawCallbackMethod_ServerLive<
    Api::WithRawCallbackMethod_ServerReady<Api::WithRawCallbackMethod_ServerMetadata<
        Api::WithRawCallbackMethod_RepositoryIndex<InferenceMethods>>>>;
using AllMethods = Api::WithRawCallbackMethod_ModelReady<
    Api::WithRawCallbackMethod_ModelMetadata<Api::WithRawCallbackMethod_ModelConfig<
        Api::WithRawCallbackMethod_ModelStatistics<ServerMethods>>>>;

// Like gRPC's own health checks, these need no token and are not counted.
UnaryReactor* AnswerProbe(Context& context, const auto& message, Bytes& response) {
  UnaryReactor* reactor = context.DefaultReactor();
  reactor->Finish(ToGrpc(Serialise(message, response), context));
  return reactor;
}

class InferenceService final : public bevserve::Service, public AllMethods {
 public:
  explicit InferenceService(const ServerParts& parts)
      : parts_(parts),
        sequence_places_(parts.options.max_sequences),
        unary_sequences_(sequence_places_, /*is_of_stream=*/false) {}

  std::string_view name() const override { return Api::service_full_name(); }
  grpc::Service& queries() override { return *this; }
  Method unary_method() const override { return Method::kModelInfer; }
  Method stream_method() const override { return Method::kModelStreamInfer; }
  std::unique_ptr<Protocol> NewProtocol(Method method) override {
    return method == Method::kModelInfer ? NewModelInferProtocol(unary_sequences_)
                                         : NewModelStreamInferProtocol(sequence_places_);
  }

  void Tidy() override {
    unary_sequences_.ExpireIdle(parts_.options.sequence_idle_seconds);
    unary_sequences_.ReleaseRetiredModels(parts_.models);
  }

  UnaryReactor* ServerLive(Context* context, const Bytes* /*request*/, Bytes* response) override {
    inference::ServerLiveResponse out;
    out.set_live(true);
    return AnswerProbe(*context, out, *response);
  }

  UnaryReactor* ServerReady(Context* context, const Bytes* /*request*/, Bytes* response) override {
    inference::ServerReadyResponse out;
    out.set_ready(!parts_.calls.closed());
    return AnswerProbe(*context, out, *response);
  }

  UnaryReactor* ServerMetadata(Context* context, const Bytes* request, Bytes* response) override {
    return AnswerQuery<inference::ServerMetadataRequest>(
        parts_, Method::kServerMetadata, *context, *request, *response,
        [&](const auto& /*query*/) -> absl::StatusOr<inference::ServerMetadataResponse> {
          inference::ServerMetadataResponse out;
          out.set_name("bevserve");
          out.set_version(Version());
          for (const char* extension :
               {"model_configuration", "parameters", "sequence", "statistics"})
            out.add_extensions(extension);
          return out;
        });
  }

  UnaryReactor* RepositoryIndex(Context* context, const Bytes* request, Bytes* response) override {
    return AnswerQuery<inference::RepositoryIndexRequest>(
        parts_, Method::kRepositoryIndex, *context, *request, *response,
        [&](const auto& /*query*/) -> absl::StatusOr<inference::RepositoryIndexResponse> {
          inference::RepositoryIndexResponse out;
          for (const ModelHandle& model : parts_.models.models()) {
            auto& entry = *out.add_models();
            entry.set_name(model->name);
            entry.set_version(kVersion);
            entry.set_state("READY");
          }
          return out;
        });
  }

  UnaryReactor* ModelReady(Context* context, const Bytes* request, Bytes* response) override {
    return AnswerQuery<inference::ModelQuery>(
        parts_, Method::kModelReady, *context, *request, *response,
        [&](const auto& query) -> absl::StatusOr<inference::ModelReadyResponse> {
          inference::ModelReadyResponse out;
          out.set_ready(Find(query).ok() && !parts_.calls.closed());
          return out;
        });
  }

  UnaryReactor* ModelMetadata(Context* context, const Bytes* request, Bytes* response) override {
    return AnswerQuery<inference::ModelQuery>(
        parts_, Method::kModelMetadata, *context, *request, *response,
        [&](const auto& query) -> absl::StatusOr<inference::ModelMetadataResponse> {
          BEV_ASSIGN_OR_RETURN(const ModelHandle model, Find(query));
          return MetadataOf(*model);
        });
  }

  UnaryReactor* ModelConfig(Context* context, const Bytes* request, Bytes* response) override {
    return AnswerQuery<inference::ModelQuery>(
        parts_, Method::kModelConfig, *context, *request, *response,
        [&](const auto& query) -> absl::StatusOr<inference::ModelConfigResponse> {
          BEV_ASSIGN_OR_RETURN(const ModelHandle model, Find(query));
          return ConfigOf(*model, parts_.options.sequence_idle_seconds);
        });
  }

  UnaryReactor* ModelStatistics(Context* context, const Bytes* request, Bytes* response) override {
    return AnswerQuery<inference::ModelQuery>(
        parts_, Method::kModelStatistics, *context, *request, *response,
        [&](const auto& query) -> absl::StatusOr<inference::ModelStatisticsResponse> {
          if (!query.name().empty()) BEV_RETURN_IF_ERROR(Find(query).status());
          inference::ModelStatisticsResponse out;
          for (const ModelHandle& model : parts_.models.models()) {
            if (query.name().empty() || query.name() == model->name)
              *out.add_model_stats() = StatisticsOf(*model, parts_.metrics.TotalsOf(model->name));
          }
          return out;
        });
  }

 private:
  absl::StatusOr<ModelHandle> Find(const inference::ModelQuery& query) const {
    BEV_RETURN_IF_ERROR(CheckVersion(query.version()));
    return Within("model: ", parts_.models.Find(query.name()));
  }

  const ServerParts& parts_;
  Budget sequence_places_;
  SequenceTable unary_sequences_;
};

}  // namespace

std::unique_ptr<Service> MakeInferenceService(const ServerParts& parts) {
  return std::make_unique<InferenceService>(parts);
}

}  // namespace bevserve::oip
