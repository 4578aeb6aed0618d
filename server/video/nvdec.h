#pragma once

#include <memory>

#include "server/device/backend.h"
#include "server/video/decoder.h"

namespace bevserve {

// Fails if the device has no NVDEC units, or the driver's libnvcuvid is out of reach.
absl::StatusOr<std::unique_ptr<VideoEngine>> OpenNvdec(const Backend& backend);

}  // namespace bevserve
