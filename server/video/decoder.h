#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "server/device/stream.h"
#include "server/video/packet_checker.h"

namespace bevserve {

// Room for an image in NV12, with no padding.
struct Nv12Target {
  uint8_t* pixels = nullptr;  // null for a picture that only later ones need
  Stream& stream;             // on which a device writes them
};

// Decodes one camera's pictures, in order. Any one thread may decode each picture.
class VideoDecoder {
 public:
  virtual ~VideoDecoder() = default;

  // Forgets every picture. The next must be a key frame.
  virtual void Restart() = 0;
  // Hands a picture to any hardware, and does not wait. After a failure of this or of Finish(), the
  // decoder must be restarted.
  virtual absl::Status Start(const CodedPicture& /*picture*/) { return absl::OkStatus(); }
  // Takes the same picture, and fails if it is damaged.
  virtual absl::Status Finish(const CodedPicture& picture, Nv12Target target) = 0;
};

// A way to decode video: a GPU's NVDEC units, or libavcodec. Thread-safe.
class VideoEngine {
 public:
  virtual ~VideoEngine() = default;

  // Whether its decoders write to the device's memory, or the host's.
  virtual bool is_on_device() const = 0;
  // UNIMPLEMENTED if it cannot decode such video.
  virtual absl::Status Check(const DecoderKind& kind) const = 0;
  // An estimate of the memory that one decoder takes.
  virtual int64_t DecoderBytes(const DecoderKind& kind) const = 0;
  // The budget for all of its decoders, unless a flag gives one.
  virtual int64_t default_budget() const = 0;
  // Makes a decoder for the kind of `key_frame`. It may take tens of milliseconds.
  virtual absl::StatusOr<std::unique_ptr<VideoDecoder>> Open(const CodedPicture& key_frame,
                                                             Stream& stream) const = 0;
};

}  // namespace bevserve
