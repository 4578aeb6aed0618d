#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "bevserve/v1/frame.pb.h"
#include "server/core/request.h"

namespace bevserve {

class SharedRegions;

std::vector<OutputRequest> ReadOutputRequests(
    const google::protobuf::RepeatedPtrField<v1::OutputRequest>& messages);

// Turns the frames of one batch or stream into requests, in order, and carries the rig from each to
// the next.
class RequestReader {
 public:
  // `regions` is null on a server that offers none.
  explicit RequestReader(const SharedRegions* regions = nullptr) : regions_(regions) {}

  // A rig in `message` replaces the last one, whatever else is wrong with the frame. Payloads are
  // not copied.
  absl::StatusOr<Request> Read(const v1::Frame& message, ModelHandle model);

 private:
  absl::StatusOr<InputTensor> ReadInput(const v1::Tensor& message) const;
  absl::StatusOr<SharedBytes> Find(const v1::SharedRange& range) const;

  const SharedRegions* regions_;
  absl::StatusOr<Rig> rig_ = absl::FailedPreconditionError("rig: none has been sent on this call");
};

}  // namespace bevserve
