#pragma once

#include <string_view>
#include <variant>

#include "absl/status/statusor.h"
#include "bevserve/v1/frame.pb.h"
#include "server/config/model.h"
#include "server/pipeline/frame.h"

namespace bevserve {

inline constexpr std::string_view kImageInput = "image";
inline constexpr std::string_view kDepthInput = "depth";
inline constexpr std::string_view kLogitsInput = "depth_logits";
inline constexpr std::string_view kFeaturesInput = "features";

// Checks a frame's inputs against the model and the rig, without reading or copying their bytes.
// An error names the input, its camera and the field.
absl::StatusOr<std::variant<TensorInputs, ImageInputs>> ReadInputs(const v1::Frame& message,
                                                                   const Model& model,
                                                                   const Rig& rig);

// An error names the field.
absl::StatusOr<DType> ReadDType(v1::DataType dtype);
absl::StatusOr<Layout> ReadLayout(v1::Layout layout, Layout unspecified);
absl::Status CheckDense(v1::Encoding encoding);

}  // namespace bevserve
