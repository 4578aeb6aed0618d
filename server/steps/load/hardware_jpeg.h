#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/geometry/image.h"
#include "server/device/backend.h"

namespace bevserve {

// A device's own JPEG decoder. For one thread, and one frame at a time.
//
// Where a file's data ends early, a GPU's engines report nothing, and leave whatever was in the
// rest of the image. So nothing made from the pixels may leave the server until the host has
// checked the file. Some engines are reported to skip a whole image too, and report success.
class JpegDecoder {
 public:
  struct Job {
    std::string_view file;
    ImageView layout;  // from DecodedView(); either all of a frame's are planar, or none
    uint8_t* pixels = nullptr;
  };

  virtual ~JpegDecoder() = default;

  virtual bool Accepts(std::string_view file) = 0;
  // The files must outlive the work, which sets the pinned `unwritten` to 1 if it skips an image.
  // Returns false if the host has to decode them after all.
  virtual bool TryDecodeAsync(std::span<const Job> jobs, Stream& stream, int32_t* unwritten) = 0;
};

// Makes decoders that share one device's JPEG engines.
using JpegEngines = std::function<std::unique_ptr<JpegDecoder>()>;

// nvJPEG's. Fails if the device has no engines, or the driver's video library is out of reach. A
// decoder allocates on first use, and again only when the number of files in a frame changes or the
// files grow.
absl::StatusOr<JpegEngines> OpenHardwareJpeg(const Backend& backend);

}  // namespace bevserve
