#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "bevserve/v1/frame.pb.h"
#include "server/core/request.h"

namespace bevserve {

class SharedRegions;
class VideoStream;

std::vector<OutputRequest> ReadOutputRequests(
    const google::protobuf::RepeatedPtrField<v1::OutputRequest>& messages);

// Turns the frames of one batch or stream into requests, in order, and carries the rig from each to
// the next.
class RequestReader {
 public:
  // `regions` is null on a server that offers none, and `video` for a batch.
  explicit RequestReader(const SharedRegions* regions = nullptr,
                         std::shared_ptr<VideoStream> video = nullptr)
      : regions_(regions), video_(std::move(video)) {}

  bool has_had_video() const { return has_had_video_; }

  // A rig in `message` replaces the last one, and its video packets go to their cameras, whatever
  // else is wrong with the frame. Other payloads are not copied.
  absl::StatusOr<Request> Read(const v1::Frame& message, ModelHandle model);

 private:
  std::shared_ptr<VideoTurn> ReceiveVideo(const v1::Frame& message);
  absl::StatusOr<InputTensor> ReadInput(const v1::Tensor& message) const;
  absl::StatusOr<SharedBytes> Find(const v1::SharedRange& range) const;

  const SharedRegions* regions_;
  std::shared_ptr<VideoStream> video_;
  bool has_had_video_ = false;
  absl::StatusOr<Rig> rig_ = absl::FailedPreconditionError("rig: none has been sent on this call");
};

}  // namespace bevserve
