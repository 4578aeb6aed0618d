// What every method does with gRPC's headers, bytes and statuses.
#pragma once

#include <grpcpp/impl/proto_utils.h>
#include <grpcpp/server_context.h>

#include <string>
#include <string_view>

#include "kernels/status_macros.h"
#include "proto/transport.h"
#include "server/core/failure.h"
#include "server/frontend/rpc/message_limits.h"

namespace bevserve {

// Empty if the call has none of this name.
inline std::string_view HeaderOf(const grpc::CallbackServerContext& context, const char* name) {
  const auto header = context.client_metadata().find(name);
  if (header == context.client_metadata().end()) return {};
  return {header->second.data(), header->second.size()};
}

// The status to finish a call with.
inline grpc::Status ToGrpc(const absl::Status& status, grpc::CallbackServerContext& context) {
  if (Is(Failure::kBusy, status)) context.AddTrailingMetadata(kRetryTrailer, "later");
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

// Calls `parse`, which says whether it could, if the message is within the limits. Empties `bytes`.
inline absl::Status ParseWithinLimits(grpc::ByteBuffer& bytes,
                                      const google::protobuf::Descriptor& type,
                                      absl::FunctionRef<bool()> parse) {
  absl::Status status = CatchOutOfMemory([&]() -> absl::Status {
    {
      grpc::ProtoBufferReader reader(&bytes);
      BEV_RETURN_IF_ERROR(CheckMessageLimits(reader, type));
    }
    if (parse()) return absl::OkStatus();
    return Invalid("the request is not a valid ", type.full_name(),
                   "; is its text UTF-8, and each number within its type?");
  });
  bytes.Clear();
  return status;
}

// Empties `bytes`. Payloads keep pointing into its slices.
template <typename Message>
absl::Status Parse(grpc::ByteBuffer& bytes, Message& message) {
  return ParseWithinLimits(bytes, *Message::descriptor(), [&] {
    return grpc::SerializationTraits<Message>::Deserialize(&bytes, &message).ok();
  });
}

// Payloads are not copied.
template <typename Message>
absl::Status Serialise(const Message& message, grpc::ByteBuffer& bytes) {
  bool owned = false;
  bytes.Clear();
  const grpc::Status status =
      grpc::SerializationTraits<Message>::Serialize(message, &bytes, &owned);
  return status.ok() ? absl::OkStatus() : absl::InternalError(status.error_message());
}

}  // namespace bevserve
