#include "server/frontend/v1/service.h"

#include "bevserve/v1/service.grpc.pb.h"
#include "common/diagnosis.h"
#include "common/rig_reader.h"
#include "server/frontend/rpc/query.h"
#include "server/frontend/v1/protocols.h"
#include "server/frontend/v1/reply_writer.h"

namespace bevserve {
namespace {

using Api = v1::BevService;
// Reflection lists a service only if it has a method that is not generic.
using NamedMethods = Api::WithGenericMethod_Infer<Api::WithGenericMethod_InferStream<
    Api::WithRawCallbackMethod_ListModels<Api::WithRawCallbackMethod_CheckRig<Api::Service>>>>;

absl::StatusOr<v1::CheckRigResponse> DiagnoseRig(const v1::CheckRigRequest& request) {
  BEV_ASSIGN_OR_RETURN(const Rig rig, Within("rig.", ReadRig(request.rig())));
  v1::CheckRigResponse response;
  for (const Finding& finding : Diagnose(rig)) {
    v1::Finding& message = *response.add_findings();
    message.set_cause(finding.cause);
    message.mutable_cameras()->Add(finding.cameras.begin(), finding.cameras.end());
    message.set_message(finding.message);
    message.set_is_problem(finding.is_problem);
  }
  return response;
}

class BevService final : public bevserve::Service, public NamedMethods {
 public:
  explicit BevService(const ServerParts& parts) : parts_(parts) {}

  std::string_view name() const override { return Api::service_full_name(); }
  grpc::Service& queries() override { return *this; }
  Method unary_method() const override { return Method::kInfer; }
  Method stream_method() const override { return Method::kInferStream; }
  std::unique_ptr<Protocol> NewProtocol(Method method) override {
    return method == Method::kInfer ? NewInferProtocol() : NewInferStreamProtocol();
  }

  grpc::ServerUnaryReactor* ListModels(grpc::CallbackServerContext* context,
                                       const grpc::ByteBuffer* request,
                                       grpc::ByteBuffer* response) override {
    return AnswerQuery<v1::ListModelsRequest>(
        parts_, Method::kListModels, *context, *request, *response,
        [&](const auto& /*query*/) -> absl::StatusOr<v1::ListModelsResponse> {
          return DescribeServer(parts_.models.models(), parts_.pipeline, parts_.options);
        });
  }

  grpc::ServerUnaryReactor* CheckRig(grpc::CallbackServerContext* context,
                                     const grpc::ByteBuffer* request,
                                     grpc::ByteBuffer* response) override {
    return AnswerQuery<v1::CheckRigRequest>(parts_, Method::kCheckRig, *context, *request,
                                            *response, DiagnoseRig);
  }

 private:
  const ServerParts& parts_;
};

}  // namespace

std::unique_ptr<Service> MakeBevService(const ServerParts& parts) {
  return std::make_unique<BevService>(parts);
}

}  // namespace bevserve
