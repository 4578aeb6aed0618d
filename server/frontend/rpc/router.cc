#include "server/frontend/rpc/router.h"

#include "common/quote.h"
#include "server/frontend/rpc/calls.h"
#include "server/frontend/rpc/messages.h"

namespace bevserve {
namespace {

class Refusal final : public Reactor {
 public:
  Refusal(const absl::Status& why, grpc::CallbackServerContext& context) {
    Finish(ToGrpc(why, context));
  }

 private:
  void OnDone() override { delete this; }
};

}  // namespace

Reactor* Router::CreateReactor(grpc::GenericCallbackServerContext* context) {
  for (const std::unique_ptr<Service>& service : services_) {
    for (const Method method : {service->unary_method(), service->stream_method()}) {
      if (context->method() != absl::StrCat("/", service->name(), "/", NameOf(method))) continue;
      const absl::StatusOr<Reactor*> call = Admit(*service, method, *context);
      if (call.ok()) return *call;
      parts_.metrics.RecordCall(method, "", call.status().code(), 0);
      return new Refusal(call.status(), *context);
    }
  }
  return new Refusal(absl::UnimplementedError("there is no method " + Quote(context->method())),
                     *context);
}

absl::StatusOr<Reactor*> Router::Admit(Service& service, Method method,
                                       grpc::CallbackServerContext& context) {
  BEV_RETURN_IF_ERROR(parts_.access.Authorise(HeaderOf(context, "authorization")));
  if (parts_.calls.closed()) return absl::UnavailableError("the server is shutting down");
  const std::string peer = context.peer();  // as ipv4:127.0.0.1:40000
  NewCall call{parts_,
               context,
               method,
               {peer.substr(0, peer.rfind(':')), peer},
               service.NewProtocol(method)};
  if (method == service.unary_method()) {
    // Its message has not been read yet, so only a header can say whose share it takes.
    if (const std::string_view hint = HeaderOf(context, kModelHeader); !hint.empty()) {
      if (const auto model = parts_.models.Find(hint); model.ok())
        call.sender = call.sender.ForModel((*model)->name);
    }
    BEV_ASSIGN_OR_RETURN(auto place, parts_.pipeline.TryKeepPlace(call.sender));
    return StartUnaryCall(std::move(call), std::move(place));
  }
  std::optional<Budget::Charge> charge = streams_.TryCharge(call.sender, 1);
  if (!charge) return Busy("its --max-streams, or this client's share of them, are open");
  parts_.receiving.SetOpenStreams(streams_.used());
  return StartStreamCall(std::move(call), *std::move(charge));
}

}  // namespace bevserve
