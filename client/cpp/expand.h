#pragma once

#include "absl/status/statusor.h"
#include "bevserve/v1/frame.pb.h"

namespace bevserve::client {

// Makes a SPARSE grid dense, and an INT8 one fp32. Other outputs stay as they are.
absl::Status Expand(v1::FrameResult& result);

}  // namespace bevserve::client
