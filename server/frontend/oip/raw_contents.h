// Protobuf cannot hold a `repeated bytes` field as Cords, and would copy every tensor. So these
// take the contents out of a request's bytes, and add them to a response's.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "inference/inference.pb.h"

namespace grpc {
class ByteBuffer;
}

namespace bevserve::oip {

struct ReceivedRequest {
  inference::ModelInferRequest message;  // without its inputs' data
  std::vector<absl::Cord> contents;      // for each input, in the raw form however it was sent
};

// Empties `bytes`. The contents keep pointing into its slices, unless they were sent as varints.
absl::StatusOr<ReceivedRequest> ParseRequest(grpc::ByteBuffer& bytes);

// Adds a field of bytes, or of a message, to a serialised message.
void AppendField(int number, const absl::Cord& value, absl::Cord& message);

absl::Status ToByteBuffer(const absl::Cord& message, grpc::ByteBuffer& bytes);

}  // namespace bevserve::oip
