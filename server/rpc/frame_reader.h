#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "bevserve/v1/frame.pb.h"
#include "server/config/model.h"
#include "server/pipeline/frame.h"

namespace bevserve {

inline constexpr std::string_view kGridOutput = "grid";

absl::StatusOr<OutputFormat> ReadOutputs(
    const google::protobuf::RepeatedPtrField<v1::OutputRequest>& outputs);

// Validates the frames of one batch or stream, in order, and carries the rig from each to the next.
class FrameReader {
 public:
  FrameReader(const Model& model, OutputFormat output) : model_(&model), output_(output) {}

  // A rig in `message` replaces the last one, whatever else is wrong with the frame.
  absl::StatusOr<Frame> Read(const v1::Frame& message);

 private:
  const Model* model_;
  OutputFormat output_;
  absl::StatusOr<Rig> rig_ = absl::FailedPreconditionError("rig: none has been sent on this call");
};

}  // namespace bevserve
