#pragma once

#include <filesystem>
#include <memory>

#include "server/video/decoder.h"

namespace bevserve {

// Loads the libavcodec plug-in, which decodes on the host.
absl::StatusOr<std::unique_ptr<VideoEngine>> OpenLibavcodec(
    const std::filesystem::path& plugin_folder);

}  // namespace bevserve
