// The names that frames and results go by in the Open Inference Protocol, beside those in
// core/frame.h.
#pragma once

#include <array>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/quote.h"
#include "server/runtime/plugins/runtime_api.h"

namespace bevserve::oip {

inline constexpr std::string_view kRigName = "rig";
inline constexpr std::string_view kImagesName = "images";
inline constexpr std::string_view kReferencePoseName = "reference_to_world";
inline constexpr std::string_view kCameraPosesName = "ego_to_world";
inline constexpr std::string_view kTimestampName = "timestamp_ns";

// The protocol's tools need a number. A model's hash tells its revisions apart.
inline constexpr std::string_view kVersion = "1";

inline absl::Status CheckVersion(std::string_view version) {
  if (version.empty() || version == kVersion) return absl::OkStatus();
  return absl::NotFoundError("model_version: got " + Quote(version) +
                             ", but every model's is 1; to pin one, give the parameter model_hash");
}

inline std::string_view DatatypeOf(BevElement element) {
  constexpr std::array kNames{"INVALID", "FP32", "FP16", "INT32", "INT64", "UINT8", "BOOL"};
  static_assert(kBevBool + 1 == kNames.size());
  return kNames[element];
}

}  // namespace bevserve::oip
